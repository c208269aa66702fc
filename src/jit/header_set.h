#pragma once

#include <span>
#include <string>
#include <vector>

#include "jit/jit.h"

namespace tenon {

/// The headers that kernels may include, and which of them one does.
class HeaderSet {
 public:
  /// `headers` must outlive this.
  explicit HeaderSet(std::span<const DeviceHeader> headers);

  struct Included {
    std::vector<DeviceHeader> headers;
    std::string key;  ///< Changes with the name or the text of any of them.
  };
  /// Directly or through one another. A header counts if its name stands in quotes or angle brackets, which also
  /// finds one that a macro names.
  Included included_by(std::string_view source) const;
  std::string key_of_all() const;

 private:
  std::vector<size_t> named_in(std::string_view text) const;

  std::span<const DeviceHeader> headers_;
  std::vector<std::string> keys_;
  std::vector<std::vector<size_t>> includes_;
};

}  // namespace tenon
