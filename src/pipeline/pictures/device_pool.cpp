#include "pipeline/pictures/device_pool.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"

namespace tenon {
namespace {

/// What stays of other sizes when a buffer must be made.
constexpr size_t kMostIdleBytes = size_t{256} << 20;

/// One of eight for each power of two, so that pictures of near sizes share their buffers.
size_t pooled_size(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_ceil(bytes) / 16, 256);
  return round_up(static_cast<int64_t>(std::max(bytes, step)), static_cast<int64_t>(step));
}

}  // namespace

std::shared_ptr<uint8_t> DevicePool::take(size_t bytes) {
  const size_t size = pooled_size(bytes);
  auto buffer = std::make_unique<DeviceBuffer>();
  std::unique_lock lock(mutex_);
  if (const auto found = idle_.find(size); found != idle_.end()) {
    *buffer = std::move(idle_.extract(found).mapped());
    lock.unlock();
  } else {
    size_t idle_bytes = 0;
    for (const auto& entry : idle_) idle_bytes += entry.first;
    decltype(idle_) stale;
    if (idle_bytes > kMostIdleBytes) stale.swap(idle_);
    lock.unlock();
    stale.clear();
    *buffer = DeviceBuffer(device_, size, "a frame");
  }
  const std::shared_ptr<DeviceBuffer> owner(buffer.release(), [pool = shared_from_this(), size](DeviceBuffer* used) {
    const std::unique_ptr<DeviceBuffer> returned(used);
    const std::scoped_lock returning(pool->mutex_);
    pool->idle_.emplace(size, std::move(*returned));
  });
  return {owner, reinterpret_cast<uint8_t*>(owner->data())};
}

}  // namespace tenon
