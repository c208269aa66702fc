// The control: a backend that reads no input, and answers every request with 1,000 zeros.
#include <cstring>
#include <span>

#include "triton/abi.h"

namespace tenon::triton {

extern "C" Failure* TRITONBACKEND_ModelInstanceExecute(Instance*, Request** requests, uint32_t count) {
  constexpr int64_t kShape[] = {1, 1000};
  for (Request* request : std::span(requests, count)) {
    Response* response = nullptr;
    Output* output = nullptr;
    void* data = nullptr;
    MemoryKind kind = MemoryKind::kHost;
    int64_t gpu = 0;
    TRITONBACKEND_ResponseNew(&response, request);
    TRITONBACKEND_ResponseOutput(response, &output, "y", ElementType::kF32, kShape, 2);
    TRITONBACKEND_OutputBuffer(output, &data, kShape[1] * sizeof(float), &kind, &gpu);
    std::memset(data, 0, kShape[1] * sizeof(float));
    TRITONBACKEND_ResponseSend(response, kFinalResponse, nullptr);
    TRITONBACKEND_RequestRelease(request, kReleaseAll);
  }
  return nullptr;
}

}  // namespace tenon::triton
