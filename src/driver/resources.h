// Owners of what the driver hands out. All live in their device's primary context, which is made on first use and kept
// until the process ends. Every call leaves the thread's current context as it found it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/bytes.h"
#include "tenon/common.h"

struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;

namespace tenon {

/// Gives a handle back to the driver, in its device's context. Failure is ignored: a destructor has nobody to tell.
struct Releaser {
  int device = 0;
  void (*release)(void* handle) = nullptr;
  void operator()(void* handle) const noexcept;
};

template <class T>
using Owned = std::unique_ptr<T, Releaser>;

/// A queue of work. It does not wait for the default stream.
class Stream {
 public:
  explicit Stream(int device);
  StreamHandle handle() const { return stream_.get(); }
  /// Waits for all its work. A kernel's fault is thrown here, as kDevice.
  void synchronize() const;

 private:
  Owned<CUstream_st> stream_;
};

/// A point in a stream's work.
class Event {
 public:
  /// With `sleeps`, `synchronize` leaves the core to other threads, and so returns a little later.
  explicit Event(int device, bool sleeps = false);
  CUevent_st* handle() const { return event_.get(); }
  void record(StreamHandle stream);
  void synchronize() const;
  /// Makes later work on `stream` wait for the last record.
  void hold(StreamHandle stream) const;
  /// Both must have happened.
  double milliseconds_since(const Event& start) const;

 private:
  Owned<CUevent_st> event_;
};

/// GPU memory, aligned to 256 bytes and not cleared.
class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  /// `purpose` ends "not enough GPU memory for ..." in the kOutOfMemory error. Zero bytes give a null buffer.
  DeviceBuffer(int device, size_t bytes, std::string_view purpose = "a buffer");

  /// A GPU address, not to be read on the host.
  std::byte* data() const { return memory_.get(); }
  size_t size() const { return memory_ ? size_ : 0; }

  // These three are complete on return, but do not wait for work on any Stream: synchronize that first.
  void upload(std::span<const std::byte> bytes, size_t offset = 0);
  void download(std::span<std::byte> bytes, size_t offset = 0) const;
  void fill(uint8_t value);

  // These two take their place in `stream`. The host bytes must last until it has passed them.
  void upload_async(std::span<const std::byte> bytes, StreamHandle stream, size_t offset = 0);
  void download_async(std::span<std::byte> bytes, StreamHandle stream, size_t offset = 0) const;

 private:
  Owned<std::byte> memory_;
  size_t size_ = 0;
};

/// What no process has taken of the GPU's memory.
size_t free_device_bytes(int device);

/// Host memory that the GPU copies from and to at full speed, while the host goes on. Not cleared.
class PinnedBuffer {
 public:
  PinnedBuffer() = default;
  PinnedBuffer(int device, size_t bytes);
  std::span<std::byte> span() const { return {memory_.get(), memory_ ? size_ : 0}; }

 private:
  Owned<std::byte> memory_;
  size_t size_ = 0;
};

/// Loaded GPU code.
class Module {
 public:
  /// `image` is a cubin, or PTX with its closing NUL. Throws kNoPlan if this GPU or driver cannot run it.
  Module(int device, const Bytes& image);
  /// Valid while this lives.
  CUfunc_st* function(const std::string& entry) const;

 private:
  Owned<CUmod_st> module_;
};

}  // namespace tenon
