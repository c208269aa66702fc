#include "trace/cupti_api.h"

#include <cupti_version.h>
#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "platform/files.h"
#include "platform/nvidia_libraries.h"
#include "trace/spool.h"

namespace tenon::trace {
namespace {

constexpr std::string_view kCure =
    "Install a CUDA toolkit (12 or 13), or run `pip install nvidia-cuda-cupti` in an active virtual environment, or "
    "point TENON_CUPTI at a libcupti.so";

/// Does nothing if the driver is not loaded, or lacks the function.
template <class... Args>
void ask_driver(const char* name, Args... arguments) {
  const std::string chosen = variable("TENON_CUDA_DRIVER");
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr && !chosen.empty()) driver = dlopen(chosen.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (void* function = driver != nullptr ? dlsym(driver, name) : nullptr)
    reinterpret_cast<CUresult (*)(Args...)>(function)(arguments...);
}

void* open_library() {
  constexpr platform::NvidiaLibrary kCupti = {"cupti", "TENON_CUPTI"};
  // PyTorch brings its own, and two in one process would contend for the driver.
  if (variable(kCupti.variable).empty())
    for (const int major : platform::kCudaMajors)
      if (void* library = dlopen(kCupti.file(major).c_str(), RTLD_LAZY | RTLD_NOLOAD)) return library;
  int driver_version = 0;
  ask_driver("cuDriverGetVersion", &driver_version);
  std::string cause;
  if (void* library =
          platform::open_nvidia_library(kCupti, driver_version, cause, platform::folders_in(kFoldersVariable)))
    return library;
  const bool older = driver_version != 0 && driver_version < 13000;
  fail(ErrorCode::kUnsupported, "tracing needs CUPTI, NVIDIA's profiling library, and {}. {}", cause,
       older ? "This driver needs that of CUDA 12: install such a toolkit, or run `pip install nvidia-cuda-cupti-cu12` "
               "in an active virtual environment"
             : kCure);
}

template <class Function>
void find_symbol(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) fail(ErrorCode::kUnsupported, "the CUPTI library has no function {}. {}", name, kCure);
}

Cupti load() {
  Cupti api = {.library = open_library()};
  decltype(&cuptiGetVersion) get_version = nullptr;
  find_symbol(api.library, "cuptiGetVersion", get_version);
  // CUDA 11.8 and 12.0 say 18 and 19; from 13.0 on, it is such as 130000. A new major release may move any field.
  if (uint32_t version = 0; get_version(&version) == CUPTI_SUCCESS && (version < 18 || version >= 140000))
    fail(ErrorCode::kUnsupported, "Tenon cannot read the records of CUPTI's version {}. {}", version, kCure);
#define TENON_FIND(name) find_symbol(api.library, #name, api.name);
  TENON_CUPTI_FUNCTIONS(TENON_FIND)
#undef TENON_FIND
  return api;
}

}  // namespace

const Cupti& cupti() {
  static const Cupti loaded = load();
  return loaded;
}

void Cupti::check(CUptiResult result, std::string_view function) const {
  if (result == CUPTI_SUCCESS) return;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    fail(ErrorCode::kDevice, "another profiler, such as Nsight or torch.profiler, has CUPTI. Use one at a time");
  if (result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES)
    fail(ErrorCode::kDevice,
         "the driver lets only administrators profile. Run as root, or load the nvidia module with "
         "NVreg_RestrictProfilingToAdminUsers=0");
  const char* name = nullptr;
  cuptiGetResultString(result, &name);
  fail(ErrorCode::kDevice, "CUPTI's {} failed with {}. Run `tenon doctor` to see whether CUPTI fits the driver",
       function, name != nullptr ? name : std::to_string(result));
}

TracedGpu describe_gpu(uint32_t device) {
  TracedGpu gpu = {.device = device};
  auto handle = static_cast<CUdevice>(device);
  ask_driver("cuDeviceGet", &handle, static_cast<int>(device));
  ask_driver("cuDeviceGetName", gpu.name.data(), static_cast<int>(gpu.name.size()) - 1, handle);
  ask_driver("cuDeviceGetUuid_v2", reinterpret_cast<CUuuid*>(gpu.uuid.data()), handle);
  const auto ask = [&](int& value, CUdevice_attribute which) {
    ask_driver("cuDeviceGetAttribute", &value, which, handle);
  };
  ask(gpu.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  ask(gpu.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  ask(gpu.threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  ask(gpu.registers, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  ask(gpu.shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  ask(gpu.block_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  ask(gpu.reserved_shared_bytes, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
  return gpu;
}

}  // namespace tenon::trace
