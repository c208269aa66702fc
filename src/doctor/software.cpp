#include "doctor/software.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <system_error>

#include "base/cuda_version.h"
#include "doctor/releases.h"
#include "io/text.h"
#include "platform/files.h"
#include "platform/process.h"

namespace tenon::doctor {
namespace {

using namespace platform;

constexpr auto kTimeToAnswer = std::chrono::seconds(20);

struct Answer {
  int version = 0;  ///< As cuDNN or TensorRT counts.
  int cuda = 0;
  std::array<char, 512> error = {};
};

template <class Result, class... Args>
Result call(void* library, const char* name, Args... arguments) {
  void* function = dlsym(library, name);
  return function != nullptr ? reinterpret_cast<Result (*)(Args...)>(function)(arguments...) : Result();
}

Answer ask(Product product, const std::string& path) {
  Answer answer;
  void* library = dlopen(path.c_str(), RTLD_LAZY);
  if (library == nullptr) {
    std::strncpy(answer.error.data(), dlerror(), answer.error.size() - 1);
  } else if (product == Product::kRuntime) {
    call<int>(library, "cudaRuntimeGetVersion", &answer.cuda);
  } else if (product == Product::kNvrtc) {
    int major = 0, minor = 0;
    call<int>(library, "nvrtcVersion", &major, &minor);
    answer.cuda = 1000 * major + 10 * minor;
  } else if (product == Product::kCudnn) {
    answer.version = static_cast<int>(call<size_t>(library, "cudnnGetVersion"));
    answer.cuda = static_cast<int>(call<size_t>(library, "cudnnGetCudartVersion"));
  } else if (product == Product::kTensorRt) {
    answer.version = call<int>(library, "getInferLibVersion");
  }
  return answer;
}

/// A broken library may crash, hang or print, and two versions of one cannot share a process.
Answer ask_apart(Product product, const std::string& path) {
  Answer answer;
  const auto work = [&] {
    answer = ask(product, path);
    return std::string(reinterpret_cast<const char*>(&answer), sizeof answer);
  };
  try {
    const std::string bytes = Process::run_apart(work, kTimeToAnswer).value_or("");
    if (bytes.size() != sizeof answer) return {.error = {"it crashed or hung when asked for its version"}};
    bytes.copy(reinterpret_cast<char*>(&answer), sizeof answer);
  } catch (const std::system_error&) {
    return {};  // No fault of the library, whose file's name then gives its version.
  }
  return answer;
}

/// TensorRT does not say which CUDA it is for, but the wheel or the Debian package that brought it does.
int cuda_of_tensorrt(const Software& tensorrt) {
  if (tensorrt.place.source == Source::kPip) {
    for (const std::string& record : entries_in(folder_of(tensorrt.place.folder), "tensorrt_cu"))
      if (record.find("_libs-") != std::string::npos) return cuda_number(version_after(file_name(record), "_cu"));
  }
  if (!tensorrt.path.starts_with(system_path("/usr/lib/"))) return 0;
  const std::string packages = content_of(system_path("/var/lib/dpkg/status"));
  const size_t start =
      packages.find(format("Package: libnvinfer{}\n", version_after(file_name(tensorrt.path), ".so.")));
  if (start == std::string::npos) return 0;
  return cuda_number(version_after(packages.substr(start, packages.find("\n\n", start) - start), "+cuda"));
}

/// CUPTI 13.2 crashes if it is asked for its version where there is no driver, so this reads its header.
int cuda_of_cupti(const Software& cupti) {
  const std::string header = content_of(folder_of(cupti.place.folder) + "/include/cupti_version.h");
  const int64_t number = parse_integer(version_after(header, "#define CUPTI_API_VERSION")).value_or(0);
  // Before 13.0 it counted the revisions of its interface instead.
  return number >= 130000 ? cuda_number(format("{}.{}", number / 10000, number / 100 % 100)) : 0;
}

void identify(Software& library) {
  library.version = version_after(file_name(real_path(library.path)), ".so.");
  if (library.product == Product::kDriver) {
    if (library.version == "1") library.version.clear();
    return;
  }
  Answer answer = ask_apart(library.product, library.path);
  if (library.product == Product::kCupti) answer.cuda = cuda_of_cupti(library);
  library.load_error = answer.error.data();
  library.cuda = answer.cuda;
  if (library.product == Product::kCudnn || library.product == Product::kTensorRt) {
    // Both took a further digit for the minor number, at cuDNN 9 and at TensorRT 10.
    const int unit = answer.version >= 10000 ? 10000 : 1000;
    if (answer.version > 0)
      library.version = format("{}.{}.{}", answer.version / unit, answer.version % unit / 100, answer.version % 100);
    if (library.product == Product::kTensorRt) library.cuda = cuda_of_tensorrt(library);
    return;
  }
  // CUPTI's file is named for a year, so only the name that programs link tells its CUDA.
  const std::string linked = version_after(file_name(library.path), ".so.");
  if (library.product == Product::kCupti) library.version = linked;
  if (library.cuda == 0) library.cuda = cuda_number(library.version);
  if (library.cuda != cuda_number(library.version) || (answer.cuda != 0 && library.version == linked))
    library.version = cuda_version_text(library.cuda);
}

Software toolkit_at(const std::string& folder, Place place) {
  Software toolkit = {Product::kToolkit, folder + "/bin/nvcc", std::move(place)};
  std::vector<std::string> roots = entries_in(folder + "/targets");
  roots.insert(roots.begin(), folder);
  for (const std::string& root : roots) {
    if (toolkit.cuda != 0) break;
    const auto number = parse_integer(version_after(content_of(root + "/include/cuda.h"), "#define CUDA_VERSION"));
    if (number && *number < 100'000) toolkit.cuda = static_cast<int>(*number);
  }
  if (toolkit.cuda == 0) toolkit.cuda = cuda_number(version_after(content_of(folder + "/version.json"), "\"version\""));
  if (toolkit.cuda == 0) toolkit.cuda = cuda_number(version_after(file_name(real_path(folder)), "cuda-"));
  if (toolkit.cuda != 0) toolkit.version = cuda_version_text(toolkit.cuda);
  for (const std::string& on_path : folders_in("PATH")) {
    if (!exists(on_path + "/nvcc")) continue;
    toolkit.taken = real_path(on_path + "/nvcc") == real_path(toolkit.path);
    break;
  }
  return toolkit;
}

}  // namespace

std::string Software::label() const {
  return format("{}{} ({})", names().title, version.empty() ? "" : " " + version, quote(path));
}

std::vector<Software> find_software(const Loader& loader) {
  const std::vector<Place> places = library_places(loader);
  std::vector<Software> found;
  std::set<std::string> seen = {""};
  const auto add_toolkit = [&](const std::string& folder, const Place& place) {
    if (seen.insert(real_path(folder + "/bin/nvcc")).second) found.push_back(toolkit_at(real_path(folder), place));
  };
  for (const Place& place : places)
    if (place.source != Source::kSystem) add_toolkit(folder_of(place.folder), place);
  for (const std::string& folder : toolkit_folders()) add_toolkit(folder, {folder});

  for (const Place& place : places) {
    std::string linked = "/";
    for (const std::string& path : entries_in(place.folder, "lib")) {
      const std::string name = file_name(path);
      const auto* names = std::ranges::find_if(kProducts, [&](const auto& one) { return name.starts_with(one.file); });
      // libcudnn.so.9 sorts just before the libcudnn.so.9.1.0 that it stands for.
      if (names == kProducts.end() || name.starts_with(linked + ".") || !exists(path)) continue;
      linked = name;
      if (!seen.insert(real_path(path)).second) continue;
      Software& library = found.emplace_back(Software{static_cast<Product>(names - kProducts.begin()), path, place});
      library.taken = real_path(loader.find(name)) == real_path(path);
      identify(library);
    }
  }
  std::ranges::stable_sort(found, {}, &Software::product);
  return found;
}

}  // namespace tenon::doctor
