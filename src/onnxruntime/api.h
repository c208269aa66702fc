// ONNX Runtime's API, which the process that loads us hands over. Nothing of it is linked.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "base/error.h"

namespace tenon::ort {

constexpr const char* kProviderName = "TenonExecutionProvider";
/// That of ONNX Runtime 1.24, the first to tell a scalar from a tensor of unknown rank.
constexpr uint32_t kApiVersion = 24;

/// Runs `work`, and makes what it throws a status: no exception may cross into ONNX Runtime.
template <class Work>
OrtStatus* status_of(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    // On ORT_EP_FAIL, Python moves the whole session to the CPU for good.
    const OrtErrorCode code = error.code() == ErrorCode::kInvalidArgument ? ORT_INVALID_ARGUMENT
                              : error.code() == ErrorCode::kUnsupported   ? ORT_EP_FAIL
                                                                          : ORT_FAIL;
    return Ort::GetApi().CreateStatus(code, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace tenon::ort
