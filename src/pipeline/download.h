#pragma once

#include "driver/api.h"
#include "tenon/runtime.h"

namespace tenon {

/// A copy of a dense tensor in a GPU's memory, once the work queued on `stream` has ended.
inline Tensor download_tensor(int device, const void* address, DType dtype, std::vector<int64_t> shape,
                              StreamHandle stream) {
  const DeviceScope scope(device);
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  if (tensor.count() > 0)
    TENON_CUDA(cuMemcpyDtoHAsync, tensor.data(), reinterpret_cast<CUdeviceptr>(address), tensor.size_bytes(), stream);
  TENON_CUDA(cuStreamSynchronize, stream);
  return tensor;
}

}  // namespace tenon
