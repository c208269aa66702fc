// All of libtriton_tenon.so, the name that Triton opens. The server finds the other functions in libtenon_hosts.so,
// which this library brings with it.
#include "triton/abi.h"

namespace tenon::triton {

extern "C" __attribute__((visibility("default"))) Failure* TRITONBACKEND_Initialize(Backend*) {
  uint32_t major = 0, minor = 0;
  if (Failure* failure = TRITONBACKEND_ApiVersion(&major, &minor)) return failure;
  if (major == kMajorVersion && minor >= kLeastMinorVersion) return nullptr;
  return TRITONSERVER_ErrorNew(FailureCode::kUnsupported,
                               "Tenon needs a Triton whose backend API is 1.19, or a later 1.x");
}

}  // namespace tenon::triton
