#include "platform/nvidia_libraries.h"

#include <dlfcn.h>

#include "support/errors.h"
#include "support/scoped_variable.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

constexpr platform::NvidiaLibrary kMadeUp = {"madeup", "TENON_MADE_UP"};

/// Puts one of the system's libraries there, and gives its handle.
void* place_library(const std::string& path, const char* library, const char* function) {
  void* handle = dlopen(library, RTLD_LAZY);
  Dl_info found = {};
  dladdr(dlsym(handle, function), &found);
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  std::filesystem::create_symlink(found.dli_fname, path);
  return handle;
}

TEST(NvidiaLibraries, ComeFromAnyWheelOfTheActiveEnvironmentAndFitTheDriver) {
  const TemporaryFolder folder;
  const std::string wheels = folder / "miniconda3/lib/python3.12/site-packages/nvidia";
  void* const newer = place_library(wheels + "/cu13/lib/libmadeup.so.13", "libm.so.6", "cbrt");
  void* const older = place_library(wheels + "/madeup/lib/libmadeup.so.12", "libc.so.6", "qsort");
  const ScopedVariable home("HOME", folder.path());
  std::string cause;
  EXPECT_EQ(open_nvidia_library(kMadeUp, 13000, cause), nullptr) << "that environment is not active";
  EXPECT_THAT(cause, HasSubstr("libmadeup.so.13 or libmadeup.so.12"));

  const ScopedVariable environment("VIRTUAL_ENV", folder / "miniconda3");
  EXPECT_EQ(open_nvidia_library(kMadeUp, 0, cause), newer);
  EXPECT_EQ(open_nvidia_library(kMadeUp, 13000, cause), newer);
  EXPECT_EQ(open_nvidia_library(kMadeUp, 12080, cause), older);
  for (const auto& [choice, handle] :
       {std::pair(wheels + "/madeup/lib", older), {"libc.so.6", older}, {folder / "none.so", nullptr}}) {
    const ScopedVariable chosen(kMadeUp.variable, choice);
    EXPECT_EQ(open_nvidia_library(kMadeUp, 13000, cause), handle) << choice;
  }
  EXPECT_THAT(cause, HasSubstr("TENON_MADE_UP"));
}

}  // namespace
}  // namespace tenon::testing
