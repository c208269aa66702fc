#pragma once

#include <optional>
#include <string_view>

namespace tenon {

/// What NVRTC's name for a kind of GPU says, as in "sm_86", "sm_90a", "sm_100f" or "compute_75".
struct Architecture {
  int capability = 0;
  bool ptx = false;
  char suffix = '\0';  ///< 'a' for one architecture alone, 'f' for its family.

  /// Nothing for a name of another form.
  static std::optional<Architecture> parse(std::string_view name);
  /// Throws kInvalidArgument for one.
  static Architecture named(std::string_view name);

  bool runs_on(int gpu_capability) const;
};

}  // namespace tenon
