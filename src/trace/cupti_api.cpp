#include "trace/cupti_api.h"

#include <cupti_version.h>
#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "io/text.h"
#include "jit/nvrtc.h"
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

/// Toolkits and wheels keep CUPTI with NVRTC, or near it. The empty folder stands for the loader's own.
std::vector<std::string> cupti_folders() {
  std::vector<std::string> near = nvrtc_folders();
  const std::string handed_down = variable(kFoldersVariable);
  for (const std::string_view folder : split(handed_down, ":"))
    if (!folder.empty()) near.emplace_back(folder);
  if (const std::string conda = variable("CONDA_PREFIX"); !conda.empty()) near.push_back(conda + "/lib");
  std::vector<std::string> folders = {""};
  for (const std::string& folder : near) {
    folders.push_back(folder + "/");
    if (folder.ends_with("/lib64")) folders.push_back(folder + "/../extras/CUPTI/lib64/");
    if (const size_t wheel = folder.rfind("/nvidia/cuda_nvrtc/"); wheel != std::string::npos)
      folders.push_back(folder.substr(0, wheel) + "/nvidia/cuda_cupti/lib/");
  }
  return folders;
}

void* open_library() {
  if (const std::string chosen = variable("TENON_CUPTI"); !chosen.empty()) {
    if (void* library = dlopen(chosen.c_str(), RTLD_LAZY)) return library;
    fail(ErrorCode::kUnsupported, "CUPTI is not where TENON_CUPTI says ({}). {}", printable(dlerror()), kCure);
  }
  // PyTorch brings its own, and two in one process would contend for the driver.
  for (const char* name : {"libcupti.so.13", "libcupti.so.12"})
    if (void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) return library;
  int driver_version = 0;
  ask_driver("cuDriverGetVersion", &driver_version);
  const bool older = driver_version != 0 && driver_version < 13000;
  for (int major = older ? 12 : 13; major >= 12; --major)
    for (const std::string& folder : cupti_folders())
      if (void* library = dlopen(format("{}libcupti.so.{}", folder, major).c_str(), RTLD_LAZY)) return library;
  fail(ErrorCode::kUnsupported, "tracing needs CUPTI, NVIDIA's profiling library, and none was found. {}",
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
