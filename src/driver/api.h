// NVIDIA's driver, opened at run time so that Tenon starts, and can say what is wrong, on a machine without it.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

namespace tenon {

static_assert(CUDA_VERSION >= 13000, "the suffixes below are those of CUDA 13's cuda.h");

/// CUDA 12.0, which is driver 525.
constexpr int kOldestDriver = 12000;

// Each function, with the suffix of the revision that has the signature which cuda.h declares.
#define TENON_DRIVER_FUNCTIONS(X)                    \
  X(cuCtxPopCurrent, "_v2")                          \
  X(cuCtxPushCurrent, "_v2")                         \
  X(cuCtxSynchronize, "")                            \
  X(cuDeviceGet, "")                                 \
  X(cuDeviceGetAttribute, "")                        \
  X(cuDeviceGetCount, "")                            \
  X(cuDeviceGetName, "")                             \
  X(cuDeviceGetUuid, "_v2")                          \
  X(cuDevicePrimaryCtxRetain, "")                    \
  X(cuDeviceTotalMem, "_v2")                         \
  X(cuEventCreate, "")                               \
  X(cuEventDestroy, "_v2")                           \
  X(cuEventElapsedTime, "")                          \
  X(cuEventRecord, "")                               \
  X(cuEventSynchronize, "")                          \
  X(cuFuncSetAttribute, "")                          \
  X(cuGetErrorName, "")                              \
  X(cuGetErrorString, "")                            \
  X(cuGraphAddEventRecordNode, "")                   \
  X(cuGraphAddKernelNode, "_v2")                     \
  X(cuGraphCreate, "")                               \
  X(cuGraphDestroy, "")                              \
  X(cuGraphExecDestroy, "")                          \
  X(cuGraphExecKernelNodeSetParams, "_v2")           \
  X(cuGraphInstantiateWithFlags, "")                 \
  X(cuGraphKernelNodeSetAttribute, "")               \
  X(cuGraphLaunch, "")                               \
  X(cuInit, "")                                      \
  X(cuLaunchKernelEx, "")                            \
  X(cuMemAlloc, "_v2")                               \
  X(cuMemAllocHost, "_v2")                           \
  X(cuMemFree, "_v2")                                \
  X(cuMemFreeHost, "")                               \
  X(cuMemGetInfo, "_v2")                             \
  X(cuMemHostGetDevicePointer, "_v2")                \
  X(cuMemcpy2DAsync, "_v2")                          \
  X(cuMemcpyAsync, "")                               \
  X(cuMemcpyDtoHAsync, "_v2")                        \
  X(cuMemcpyHtoDAsync, "_v2")                        \
  X(cuMemsetD8Async, "")                             \
  X(cuModuleGetFunction, "")                         \
  X(cuModuleLoadData, "")                            \
  X(cuModuleUnload, "")                              \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "") \
  X(cuOccupancyMaxActiveClusters, "")                \
  X(cuStreamCreate, "")                              \
  X(cuStreamDestroy, "_v2")                          \
  X(cuStreamIsCapturing, "")                         \
  X(cuStreamSynchronize, "")                         \
  X(cuStreamWaitEvent, "")                           \
  X(cuTensorMapEncodeIm2col, "")                     \
  X(cuTensorMapEncodeTiled, "")                      \
  X(cuThreadExchangeStreamCaptureMode, "")

struct Driver {
  int version = 0;
  // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare.
#define TENON_DECLARE(name, suffix) decltype(&::name) name = nullptr;
  TENON_DRIVER_FUNCTIONS(TENON_DECLARE)
  /// Edges with data came with CUDA 12.3: null in older drivers.
  TENON_DECLARE(cuGraphAddDependencies, "_v2")
#undef TENON_DECLARE
};

/// The initialised driver. Throws kNoDevice, with the cause and the cure, if there is none or it finds no GPU.
const Driver& driver();

/// Such as "CUDA_ERROR_INVALID_VALUE (invalid argument)".
std::string describe(CUresult result);
/// Throws unless `result` is success.
void check(CUresult result, std::string_view function);

/// Makes a device's primary context current for a scope.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();
};

}  // namespace tenon

/// Calls a function of the driver and throws if it fails.
#define TENON_CUDA(function, ...) ::tenon::check(::tenon::driver().function(__VA_ARGS__), #function)
