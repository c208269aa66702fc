#pragma once

#include <map>
#include <mutex>

#include "driver/resources.h"

namespace tenon {

/// Passes the GPU memory of finished pictures on to new ones, since freeing it would make the whole GPU wait. Any
/// thread may use it. Its buffers keep it alive, so it must itself be shared.
class DevicePool : public std::enable_shared_from_this<DevicePool> {
 public:
  explicit DevicePool(int device) : device_(device) {}

  /// At least so many bytes. Let go of them only when no work on the GPU uses them any more. Throws kOutOfMemory.
  std::shared_ptr<uint8_t> take(size_t bytes);

 private:
  int device_;
  std::mutex mutex_;
  std::multimap<size_t, DeviceBuffer> idle_;  ///< By size.
};

}  // namespace tenon
