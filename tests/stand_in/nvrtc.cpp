// A stand-in for NVRTC, chosen with TENON_NVRTC. It compiles generic kernels as host C++ for the stand-in driver, so
// that with `--kernels generic` an engine builds and gives its results without a GPU. The libraries that it makes go in
// the folder that TENON_STAND_IN_KERNELS names, and must stay there while the engine is in use.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

namespace {

constexpr int kCompilationFailed = 6;

struct Program {
  std::string source;
  std::map<std::string, std::string> headers;
  std::string image;
};

std::string host_source(const std::string& source) {
  const size_t start = source.rfind(" tenon_") + 1;
  const std::string entry = source.substr(start, source.find('(', start) - start);
  return "#include \"kernels/host/cuda_on_host.h\"\n#define " + entry + " kernel\n" + source + "#undef " + entry + R"(
template <class Kernel> struct Sizes;
template <class... T> struct Sizes<void(T...)> { unsigned bytes[sizeof...(T) + 1] = {sizeof(T)..., 0}; };
#pragma GCC visibility push(default)
extern "C" {
__attribute__((visibility("default"))) Sizes<decltype(tenon::device::kernel)> )" +
         entry + "_argument_bytes;\nvoid " + entry +
         "(void** a, const unsigned* grid, unsigned t) { launch_on_host(tenon::device::kernel, a, grid[0], t); }\n}\n";
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 13, *minor = 0;
  return 0;
}

int nvrtcCreateProgram(Program** program, const char* source, const char*, int headers, const char** texts,
                       const char** names) {
  *program = new Program{source};
  for (int i = 0; i < headers; ++i) (*program)->headers[names[i]] = texts[i];
  return 0;
}

int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}

int nvrtcCompileProgram(Program* program, int, const char**) {
  static std::atomic<int> made = 0;
  const char* const folder = std::getenv("TENON_STAND_IN_KERNELS");
  if (folder == nullptr || std::strchr(folder, '\'') != nullptr) return kCompilationFailed;
  const std::string stem = folder + ("/" + std::to_string(getpid()) + "-" + std::to_string(made++));
  std::ofstream(stem + ".cpp") << host_source(program->source);
  for (const auto& [name, text] : program->headers) {
    const std::filesystem::path path = std::filesystem::path(stem) / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  program->image = "host:" + stem + ".so";
  // The macro has <math.h> leave out <cmath>, which would take most of the time.
  const std::string command = "'" TENON_CXX
                              "' -std=c++17 -w -shared -fPIC -fvisibility=hidden -D_GLIBCXX_INCLUDE_NEXT_C_HEADERS "
                              "-I'" TENON_ROOT "/tests' -I'" +
                              stem + "' '" + stem + ".cpp' -o '" + stem + ".so'";
  const int status = std::system(command.c_str());
  std::filesystem::remove_all(stem);
  return status == 0 ? 0 : kCompilationFailed;
}

int nvrtcGetProgramLogSize(Program*, size_t* size) {
  *size = 0;
  return 0;
}

int nvrtcGetProgramLog(Program*, char*) { return 0; }

int nvrtcGetCUBINSize(Program* program, size_t* size) {
  *size = program->image.size() + 1;
  return 0;
}

int nvrtcGetCUBIN(Program* program, char* image) {
  std::memcpy(image, program->image.c_str(), program->image.size() + 1);
  return 0;
}
}
#pragma GCC visibility pop
