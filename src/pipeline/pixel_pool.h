#pragma once

#include <mutex>
#include <optional>

#include "media/image.h"
#include "pipeline/pinned_arena.h"
#include "tenon/pipeline.h"

namespace tenon {

/// Passes the memory of finished images on to new ones, which spares the system a fault for every page. Any thread may
/// use it, and frames may outlive it.
class PixelPool {
 public:
  /// With a GPU, images move on into pinned memory while there is room. The thread that decoded one still has it in
  /// its cache, and the streams then copy nothing on the host.
  explicit PixelPool(std::optional<int> device) : pinned_(device ? std::make_shared<PinnedArena>(*device) : nullptr) {}

  /// Memory of any size and content, or none.
  std::vector<uint8_t> take();
  /// Makes `frame` show and own the image, whose memory comes back when the frame lets go.
  void give_to(Frame& frame, Image image);

 private:
  struct Spares {
    std::mutex mutex;
    std::vector<std::vector<uint8_t>> buffers;
    size_t bytes = 0;
  };
  std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();
  std::shared_ptr<PinnedArena> pinned_;
};

}  // namespace tenon
