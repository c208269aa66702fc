#include "jit/nvrtc.h"

#include <dlfcn.h>
#include <link.h>

#include <memory>

#include "base/cuda_version.h"
#include "base/error.h"

namespace tenon {
namespace {

// Values of nvrtcResult. NVRTC's few functions are declared where they are called, so the build needs no nvrtc.h.
constexpr int kSuccess = 0;
constexpr int kOutOfMemory = 1;
constexpr int kInvalidOption = 5;
constexpr int kBuiltinsFailure = 7;

void check(int result, const char* function) {
  if (result == kOutOfMemory) fail(ErrorCode::kOutOfMemory, "NVRTC ran out of memory. Set TENON_THREADS lower");
  if (result != kSuccess) fail(ErrorCode::kInternal, "{} failed with code {}", function, result);
}

std::string reinstalling(int version) {
  return format("Install it again with `pip install --force-reinstall nvidia-cuda-nvrtc{}`",
                version >= 13000 ? "" : "-cu12");
}

}  // namespace

template <class... Args>
int Nvrtc::call(const char* name, Args... arguments) const {
  const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(library_, name));
  if (function == nullptr)
    fail(ErrorCode::kNoCompiler,
         "{} is not NVRTC: it has no {}. Point TENON_NVRTC at a libnvrtc.so, such as the one from `pip install "
         "nvidia-cuda-nvrtc-cu12`",
         quote(path()), name);
  return function(arguments...);
}

Nvrtc::Nvrtc(const NvrtcInstall& install) {
  // NVRTC asks the loader for its builtins by bare name, which finds one in a wheel only if it is open already.
  // Neither is ever closed: NVRTC leaves exit handlers and thread-local state behind.
  if (!install.builtins.empty()) dlopen(install.builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);
  library_ = dlopen(install.library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library_ == nullptr)
    fail(ErrorCode::kNoCompiler, "cannot open NVRTC ({}). {}, or point TENON_NVRTC at a libnvrtc.so",
         printable(dlerror()), reinstalling(install.version));
  int major = 0;
  int minor = 0;
  check(call("nvrtcVersion", &major, &minor), "nvrtcVersion");
  version_ = 1000 * major + 10 * minor;
}

std::string Nvrtc::path() const {
  link_map* map = nullptr;
  return dlinfo(library_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

std::string Nvrtc::read(void* program, const char* size_function, const char* function) const {
  size_t size = 0;
  check(call(size_function, program, &size), size_function);
  std::string bytes(size, '\0');
  check(call(function, program, bytes.data()), function);
  return bytes;
}

Nvrtc::Output Nvrtc::compile(const std::string& source, std::span<const DeviceHeader> headers, const std::string& arch,
                             std::vector<std::string> options) const {
  const auto pointers = [](const std::vector<std::string>& strings) {
    std::vector<const char*> result;
    result.reserve(strings.size());
    for (const std::string& text : strings) result.push_back(text.c_str());
    return result;
  };
  std::vector<std::string> names;
  std::vector<std::string> texts;
  for (const DeviceHeader& header : headers) {
    names.emplace_back(header.name);
    texts.emplace_back(header.text);
  }
  void* program = nullptr;
  check(call("nvrtcCreateProgram", &program, source.c_str(), "kernel.cu", static_cast<int>(headers.size()),
             pointers(texts).data(), pointers(names).data()),
        "nvrtcCreateProgram");
  const auto destroy = [this](void* handle) { call("nvrtcDestroyProgram", &handle); };
  const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);

  options.push_back("--gpu-architecture=" + arch);
  const int result = call("nvrtcCompileProgram", program, static_cast<int>(options.size()), pointers(options).data());
  std::string log = read(program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog");
  if (log.ends_with('\0')) log.pop_back();
  if (result == kInvalidOption)
    fail(ErrorCode::kUnsupported,
         "NVRTC {} cannot compile for {}. Name an architecture such as sm_80 or sm_90a, or for a new GPU run "
         "`pip install --upgrade nvidia-cuda-nvrtc`",
         cuda_version_text(version_), quote(arch));
  if (result == kBuiltinsFailure)
    fail(ErrorCode::kNoCompiler, "{} cannot find libnvrtc-builtins.so.{}, which belongs beside it. {}", quote(path()),
         cuda_version_text(version_), reinstalling(version_));
  if (result == kOutOfMemory) check(result, "nvrtcCompileProgram");
  if (result != kSuccess)
    fail(ErrorCode::kInternal, "a kernel did not compile for {}. This is a bug in Tenon; please report it\n{}", arch,
         log);
  return {arch.starts_with("compute_") ? read(program, "nvrtcGetPTXSize", "nvrtcGetPTX")
                                       : read(program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN"),
          std::move(log)};
}

}  // namespace tenon
