#pragma once

#include <mutex>

#include "pipeline/image.h"
#include "tenon/pipeline.h"

namespace tenon {

/// Passes the memory of finished images on to new ones, which spares the system a fault for every page. Any thread may
/// use it, and frames may outlive it.
class PixelPool {
 public:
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
};

}  // namespace tenon
