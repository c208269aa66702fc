#include "pipeline/uploader.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "base/arithmetic.h"
#include "base/error.h"
#include "driver/api.h"
#include "driver/host_memory.h"
#include "media/image.h"

namespace tenon {
namespace {

constexpr size_t kRingParts = 4;
constexpr size_t kPartBytes = size_t{1} << 20;
static_assert(kPartBytes >= 3 * kMaxImageSide);

size_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), 256); }
size_t packed_pitch(const Frame& frame) { return std::max(row_bytes(frame), chroma_row_bytes(frame)); }
size_t chroma_rows(const Frame& frame) { return is_nv12(frame.format) ? (frame.height + 1) / 2 : 0; }

/// The frame as a GPU that shares the host's memory reads it, if there is one and it can.
std::optional<Frame> read_in_place(Frame frame, int device) {
  for (const uint8_t** plane : {&frame.pixels, &frame.chroma}) {
    if (plane == &frame.chroma && !is_nv12(frame.format)) continue;
    *plane = static_cast<const uint8_t*>(address_in_place(device, *plane, frame.memory == FrameMemory::kPinned));
    if (*plane == nullptr) return std::nullopt;
  }
  frame.memory = FrameMemory::kDevice;
  frame.device = device;
  return frame;
}

}  // namespace

void grow(DeviceBuffer& buffer, int device, size_t bytes, std::string_view purpose) {
  if (buffer.size() >= bytes) return;
  buffer = {};  // The old one goes first, so that both need not fit.
  buffer = DeviceBuffer(device, std::bit_ceil(bytes), purpose);
}

Uploader::Uploader(int device, StreamHandle stream)
    : device_(device), stream_(stream), ring_(device, kRingParts * kPartBytes) {
  for (size_t part = 0; part < kRingParts; ++part) drained_.emplace_back(device);
}

size_t Uploader::bytes_for(const Frame& frame) {
  return frame.memory == FrameMemory::kDevice ? 0 : aligned(packed_pitch(frame) * (frame.height + chroma_rows(frame)));
}

size_t Uploader::bytes_for(std::span<const int32_t> table) { return aligned(table.size_bytes()); }

void Uploader::begin(size_t bytes) {
  grow(memory_, device_, bytes, "a batch's pixels");
  taken_bytes_ = turn_ = filled_bytes_ = 0;
}

std::byte* Uploader::take(size_t bytes) {
  TENON_ASSERT(bytes <= memory_.size() - taken_bytes_);
  taken_bytes_ += bytes;
  return memory_.data() + (taken_bytes_ - bytes);
}

Frame Uploader::add(Frame frame, const RowPattern& rows) {
  if (frame.memory == FrameMemory::kDevice) return frame;
  if (std::optional<Frame> shared = read_in_place(frame, device_)) return *shared;
  std::byte* const pixels = take(bytes_for(frame));
  const size_t pitch = packed_pitch(frame);
  const auto send_plane = [&](const uint8_t* from, std::byte* to, size_t bytes, const RowPattern& pattern) {
    for (int row = pattern.first; row < pattern.first + pattern.run; ++row) {
      const Rows part{.from = reinterpret_cast<const std::byte*>(from) + row * frame.pitch_bytes,
                      .from_pitch = static_cast<size_t>(pattern.step * frame.pitch_bytes),
                      .to = to + row * pitch,
                      .to_pitch = pattern.step * pitch,
                      .bytes = bytes,
                      .count = static_cast<size_t>(pattern.count)};
      frame.memory == FrameMemory::kPinned ? send(part) : send_through_ring(part);
    }
  };
  send_plane(frame.pixels, pixels, row_bytes(frame), rows);
  if (is_nv12(frame.format)) {
    std::byte* const chroma = pixels + pitch * frame.height;
    send_plane(frame.chroma, chroma, chroma_row_bytes(frame), {.count = static_cast<int>(chroma_rows(frame))});
    frame.chroma = reinterpret_cast<const uint8_t*>(chroma);
  }
  frame.pixels = reinterpret_cast<const uint8_t*>(pixels);
  frame.pitch_bytes = static_cast<int64_t>(pitch);
  frame.memory = FrameMemory::kDevice;
  frame.device = device_;
  return frame;
}

const void* Uploader::add(std::span<const int32_t> table) {
  if (table.empty()) return nullptr;
  std::byte* const to = take(bytes_for(table));
  copy(std::as_bytes(table), to);
  return to;
}

void Uploader::copy(std::span<const std::byte> bytes, std::byte* to) {
  for (size_t done = 0; done < bytes.size(); done += kPartBytes) {
    const size_t length = std::min(kPartBytes, bytes.size() - done);
    send_through_ring({bytes.data() + done, length, to + done, length, length, 1});
  }
}

void Uploader::send(const Rows& rows) const {
  const auto to = reinterpret_cast<CUdeviceptr>(rows.to);
  if (rows.count == 1 || (rows.from_pitch == rows.bytes && rows.to_pitch == rows.bytes)) {
    TENON_CUDA(cuMemcpyHtoDAsync, to, rows.from, rows.bytes * rows.count, stream_);
    return;
  }
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_HOST,
                           .srcHost = rows.from,
                           .srcPitch = rows.from_pitch,
                           .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                           .dstDevice = to,
                           .dstPitch = rows.to_pitch,
                           .WidthInBytes = rows.bytes,
                           .Height = rows.count};
  TENON_CUDA(cuMemcpy2DAsync, &copy, stream_);
}

void Uploader::send_through_ring(Rows rows) {
  while (true) {
    if (kPartBytes - filled_bytes_ < rows.bytes) {
      drained_[turn_ % kRingParts].record(stream_);
      if (++turn_ >= kRingParts) drained_[turn_ % kRingParts].synchronize();
      filled_bytes_ = 0;
    }
    std::byte* const start = ring_.span().data() + turn_ % kRingParts * kPartBytes + filled_bytes_;
    const size_t count = std::min(rows.count, (kPartBytes - filled_bytes_) / rows.bytes);
    for (size_t row = 0; row < count; ++row) {
      std::memcpy(start + row * rows.bytes, rows.from + row * rows.from_pitch, rows.bytes);
    }
    send({start, rows.bytes, rows.to, rows.to_pitch, rows.bytes, count});
    filled_bytes_ = aligned(filled_bytes_ + count * rows.bytes);
    if (count == rows.count) return;
    rows.from += count * rows.from_pitch;
    rows.to += count * rows.to_pitch;
    rows.count -= count;
  }
}

}  // namespace tenon
