#include "pipeline/pinned_arena.h"

#include "base/arithmetic.h"
#include "tenon/pipeline.h"

namespace tenon {

bool PinnedArena::add_block() {
  if (refused_ || blocks_.size() == kMostBlocks) return false;
  try {
    blocks_.push_back({allocate_pinned(kBlockBytes, device_)});
  } catch (const Error&) {
    refused_ = true;  // Ordinary memory will do.
  }
  return !refused_;
}

std::shared_ptr<uint8_t> PinnedArena::take(size_t bytes) {
  if (bytes == 0 || bytes > kBlockBytes) return nullptr;
  const size_t length = round_up(static_cast<int64_t>(bytes), 256);
  std::unique_lock lock(mutex_);
  for (size_t index = 0; index < blocks_.size() || add_block(); ++index) {
    Block& block = blocks_[index];
    size_t start = 0;
    for (auto piece = block.taken.begin(); piece != block.taken.end() && piece->first - start < length; ++piece)
      start = piece->second;
    if (kBlockBytes - start < length) continue;
    block.taken[start] = start + length;
    uint8_t* const memory = block.memory.get() + start;
    lock.unlock();
    return {memory, [arena = shared_from_this(), index, start](uint8_t*) {
              const std::scoped_lock held(arena->mutex_);
              arena->blocks_[index].taken.erase(start);
            }};
  }
  return nullptr;
}

}  // namespace tenon
