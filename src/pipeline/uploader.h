#pragma once

#include <vector>

#include "driver/resources.h"
#include "pipeline/placement.h"

namespace tenon {

/// Makes `buffer` hold at least `bytes`, in steps that double so that it soon stops growing. Its content is lost.
void grow(DeviceBuffer& buffer, int device, size_t bytes, std::string_view purpose);

/// Takes a batch's frames to a GPU, in the order of one stream. Ordinary host memory passes through a small ring of
/// pinned memory, so that the host fills one part while the GPU drains another. All of this needs a DeviceScope.
class Uploader {
 public:
  Uploader(int device, StreamHandle stream);

  /// The GPU memory that `frame` and `table` take.
  static size_t bytes_for(const Frame& frame);
  static size_t bytes_for(std::span<const int32_t> table);
  /// Starts a batch that takes so much. The stream must have finished the one before.
  void begin(size_t bytes);

  /// The completed frame as it will lie on the GPU, where only `rows` will be there.
  Frame add(Frame frame, const RowPattern& rows);
  const void* add(std::span<const int32_t> table);
  /// To memory of the caller's. The bytes may change as soon as this returns.
  void copy(std::span<const std::byte> bytes, std::byte* to);

 private:
  struct Rows {
    const std::byte* from;
    size_t from_pitch;
    std::byte* to;
    size_t to_pitch;
    size_t bytes;
    size_t count;
  };

  void send(const Rows& rows) const;
  void send_through_ring(Rows rows);
  std::byte* take(size_t bytes);

  int device_;
  StreamHandle stream_;
  DeviceBuffer memory_;
  size_t taken_bytes_ = 0;
  PinnedBuffer ring_;
  std::vector<Event> drained_;  ///< For each part of the ring.
  size_t turn_ = 0;             ///< Parts filled in this batch.
  size_t filled_bytes_ = 0;     ///< Of the present part.
};

}  // namespace tenon
