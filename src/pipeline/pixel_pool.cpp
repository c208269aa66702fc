#include "pipeline/pixel_pool.h"

#include <cstring>

namespace tenon {
namespace {

constexpr size_t kMostSpareBytes = size_t{256} << 20;
constexpr size_t kMostSpares = 256;
/// Otherwise every buffer would in time grow to the largest image's size.
constexpr size_t kMostSlack = 2;

}  // namespace

std::vector<uint8_t> PixelPool::take() {
  const std::scoped_lock lock(spares_->mutex);
  if (spares_->buffers.empty()) return {};
  std::vector<uint8_t> buffer = std::move(spares_->buffers.back());
  spares_->buffers.pop_back();
  spares_->bytes -= buffer.capacity();
  return buffer;
}

void PixelPool::give_to(Frame& frame, Image image) {
  const auto recycle = [spares = spares_](std::vector<uint8_t>* owned) {
    const std::unique_ptr<std::vector<uint8_t>> pixels(owned);
    const std::scoped_lock lock(spares->mutex);
    if (pixels->capacity() > kMostSlack * pixels->size() || spares->buffers.size() == kMostSpares ||
        spares->bytes + pixels->capacity() > kMostSpareBytes) {
      return;
    }
    spares->bytes += pixels->capacity();
    spares->buffers.push_back(std::move(*pixels));
  };
  frame.pixels = image.pixels.data();
  frame.width = image.width;
  frame.height = image.height;
  frame.pitch_bytes = int64_t{3} * image.width;
  const std::shared_ptr<std::vector<uint8_t>> decoded(new std::vector(std::move(image.pixels)), recycle);
  frame.owner = decoded;
  if (const std::shared_ptr<uint8_t> pinned = pinned_ ? pinned_->take(decoded->size()) : nullptr) {
    std::memcpy(pinned.get(), decoded->data(), decoded->size());
    frame.pixels = pinned.get();
    frame.memory = FrameMemory::kPinned;
    frame.owner = pinned;
  }
}

}  // namespace tenon
