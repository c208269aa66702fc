// Where NVIDIA's software is looked for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tenon::platform {

enum class Source : uint8_t { kSystem, kPip, kConda };

/// A folder of libraries.
struct Place {
  std::string folder;
  Source source = Source::kSystem;
  /// The Python or conda environment that it is part of, and whether that is the active one.
  std::string environment;
  bool active = false;
  /// Whether Tenon takes libraries from it. Other environments and unpacked archives are only reported.
  bool searched = true;
};

/// What the dynamic loader would give a program that has no search path of its own.
class Loader {
 public:
  Loader();
  /// The file for a name such as "libcudnn.so.9", or empty.
  std::string find(const std::string& name) const;
  std::vector<std::string> folders() const;

 private:
  std::vector<std::string> first_;  ///< LD_LIBRARY_PATH.
  std::vector<std::string> cached_;
  std::vector<std::string> last_;
};

/// The 64-bit libraries that the content of /etc/ld.so.cache lists, in the loader's order.
std::vector<std::string> paths_in_loader_cache(std::string_view content);

/// Whether the system is that of NVIDIA's JetPack.
bool is_jetson();
/// The system's folders that may hold a CUDA toolkit.
std::vector<std::string> toolkit_folders();
/// Those that exist, each once: in pip's wheels, conda's environments, the loader's folders and toolkits.
std::vector<Place> library_places(const Loader& loader);

}  // namespace tenon::platform
