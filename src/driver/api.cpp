#include "driver/api.h"

#include <cstdlib>
#include <variant>

#include "base/cuda_version.h"
#include "base/error.h"
#include "base/os.h"
#include "driver/profiler.h"

namespace tenon {
namespace {

constexpr std::string_view kInstallCure =
    "Install NVIDIA's driver (525 or newer); in a container, pass the GPU in, as with `docker run --gpus "
    "all`";

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS || api.cuGetErrorString(result, &meaning) != CUDA_SUCCESS)
    return format("CUDA error {}", static_cast<int>(result));
  return format("{} ({})", name, meaning);
}

template <class Function>
void find_symbol(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(os::symbol_in(library, name));
  if (function == nullptr)
    fail(ErrorCode::kNoDevice, "the CUDA driver library has no function {}. {}", name, kInstallCure);
}

void* open_library() {
  const char* chosen = std::getenv("TENON_CUDA_DRIVER");
  const bool overridden = chosen != nullptr && *chosen != '\0';
  // Never closed: the driver runs threads of its own.
  void* library = os::open_library(overridden ? chosen : os::cuda_driver_name());
  if (library == nullptr)
    fail(ErrorCode::kNoDevice, "no NVIDIA driver was found ({}). {}", printable(os::library_error()),
         overridden ? "Correct or unset TENON_CUDA_DRIVER" : kInstallCure);
  return library;
}

[[noreturn]] void fail_stub() {
  fail(ErrorCode::kNoDevice,
       "the libcuda that was found is the CUDA toolkit's stub, not a driver. Take the 'stubs' folder out of "
       "LD_LIBRARY_PATH. {}",
       kInstallCure);
}

[[noreturn]] void fail_no_gpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr)
    fail(ErrorCode::kNoDevice, "the NVIDIA driver finds no GPU, and CUDA_VISIBLE_DEVICES is {}. Correct or unset it",
         quote(visible));
  fail(ErrorCode::kNoDevice,
       "the NVIDIA driver finds no GPU. Check that `nvidia-smi` lists one; in a container, pass the GPU in, as with "
       "`docker run --gpus all`");
}

void initialize(const Driver& api) {
  int count = 0;
  CUresult result = api.cuInit(0);
  if (result == CUDA_SUCCESS) result = api.cuDeviceGetCount(&count);
  if (result == CUDA_ERROR_STUB_LIBRARY) fail_stub();
  if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && count == 0)) fail_no_gpu();
  if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
    fail(ErrorCode::kNoDevice,
         "the NVIDIA driver's library and kernel module are of different versions, as after an upgrade. Reboot");
  if (result != CUDA_SUCCESS)
    fail(ErrorCode::kNoDevice, "the NVIDIA driver did not start: {}. Check that `nvidia-smi` works",
         describe(api, result));
}

Driver load_driver() {
  void* library = open_library();
  Driver api;
  decltype(&cuDriverGetVersion) get_version = nullptr;
  find_symbol(library, "cuDriverGetVersion", get_version);
  if (get_version(&api.version) == CUDA_ERROR_STUB_LIBRARY) fail_stub();
  if (api.version < kOldestDriver)
    fail(ErrorCode::kNoDevice,
         "the NVIDIA driver is too old: it supports CUDA {} and Tenon needs {}. Install driver 525 or newer, as with "
         "`sudo ubuntu-drivers install`; a Jetson needs JetPack 6 or newer",
         cuda_version_text(api.version), cuda_version_text(kOldestDriver));
#define TENON_FIND(name, suffix) find_symbol(library, #name suffix, api.name);
  TENON_DRIVER_FUNCTIONS(TENON_FIND)
#undef TENON_FIND
  if (api.version >= 12030) find_symbol(library, "cuGraphAddDependencies_v2", api.cuGraphAddDependencies);
  attach_trace_library();
  initialize(api);
  return api;
}

}  // namespace

const Driver& driver() {
  // A failure is kept as well: cuInit can take seconds to fail, and fails the same way ever after.
  static const auto* const loaded = []() -> std::variant<Driver, Error>* {
    try {
      return new std::variant<Driver, Error>(load_driver());
    } catch (const Error& error) {
      return new std::variant<Driver, Error>(error);
    }
  }();
  if (const auto* error = std::get_if<Error>(loaded)) throw *error;
  return std::get<Driver>(*loaded);
}

std::string describe(CUresult result) { return describe(driver(), result); }

void check(CUresult result, std::string_view function) {
  switch (result) {
    case CUDA_SUCCESS: return;
    case CUDA_ERROR_OUT_OF_MEMORY:
      fail(ErrorCode::kOutOfMemory,
           "out of memory in {}. Stop other programs that use the GPU (`nvidia-smi` lists them), or use smaller shapes",
           function);
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      fail(ErrorCode::kNoDevice,
           "the GPU is busy or unavailable, as when another process holds it in exclusive mode. Stop that process, or "
           "choose another GPU");
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_LAUNCH_FAILED:
      fail(ErrorCode::kDevice,
           "a kernel failed, as {} reports: {}. This process cannot use the GPU again. Check that each buffer is GPU "
           "memory of its port's size; if so, this is a bug in Tenon, so please report it",
           function, describe(result));
    default: fail(ErrorCode::kDevice, "the CUDA driver's {} failed: {}", function, describe(result));
  }
}

}  // namespace tenon
