#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tenon {

/// A running FFmpeg program: TENON_FFMPEG, or else `ffmpeg` on the PATH. No shell sees its arguments. It has a process
/// group of its own, so that Ctrl-C reaches only us, and is killed if it still runs when this is destroyed.
class Ffmpeg {
 public:
  enum class Flow : uint8_t { kFromIt, kToIt };

  /// Our end of `flow` is its "pipe:1" or its "pipe:0". Throws kUnsupported if it is not installed; `purpose` starts
  /// that message, as in "reading the video 'a.mp4'".
  Ffmpeg(const std::vector<std::string>& arguments, Flow flow, std::string_view purpose);
  Ffmpeg(const Ffmpeg&) = delete;
  Ffmpeg& operator=(const Ffmpeg&) = delete;
  ~Ffmpeg();

  /// The number of bytes read, which is zero at the end. Nothing if none came within a moment.
  std::optional<size_t> read_some(std::span<std::byte> bytes);
  /// False if it no longer listens.
  bool write(std::span<const std::byte> bytes);
  /// Closes our end and waits for it to end. True if it succeeded.
  bool wait();
  /// Its last complaints, on one line.
  std::string complaints() const;

 private:
  /// Gathers complaints until our end is ready for `events`, or for a moment.
  bool await(short events);
  void gather_complaints();
  void close_ends();

  pid_t process_ = -1;
  int data_ = -1;
  int errors_ = -1;
  std::string complaints_;
};

}  // namespace tenon
