#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace tenon {

/// Hands out pieces of a bounded amount of pinned memory, which it takes in blocks as they are needed and then keeps.
/// Any thread may use it. Pieces keep it alive, so it must itself be shared.
class PinnedArena : public std::enable_shared_from_this<PinnedArena> {
 public:
  static constexpr size_t kBlockBytes = size_t{32} << 20;
  static constexpr size_t kMostBlocks = 8;

  explicit PinnedArena(int device) : device_(device) {}

  /// Null if there is no room.
  std::shared_ptr<uint8_t> take(size_t bytes);

 private:
  struct Block {
    std::shared_ptr<uint8_t> memory;
    std::map<size_t, size_t> taken;  ///< Each piece's end, by its start.
  };

  bool add_block();

  int device_;
  std::mutex mutex_;
  std::vector<Block> blocks_;
  bool refused_ = false;
};

}  // namespace tenon
