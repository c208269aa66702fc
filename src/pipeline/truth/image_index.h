#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace tenon {

/// Finds images among the names that a truth gives them, which may be in another letter case, have '\' for '/', lack
/// the extension, or have more or fewer folders.
class ImageIndex {
 public:
  /// The name's number, from 0. The same name gets the same again.
  size_t add(std::string_view name);
  size_t size() const { return names_.size(); }

  /// The name that shares the longest ending with the image's path. Nothing if none does, or several do equally. With
  /// `whole`, the path must end in all of the name.
  std::optional<size_t> find(const std::string& path, bool whole = false) const;
  /// Throws kInvalidArgument if another image took that name before, since it can be the truth of only one. `what`
  /// names the truth in the message.
  void take(size_t name, const std::string& path, std::string_view what);
  size_t taken() const { return takers_.size(); }

 private:
  std::vector<std::string> names_;
  std::unordered_map<std::string, size_t> numbers_;
  std::unordered_map<std::string, std::vector<size_t>> by_ending_;  ///< Folded.
  std::map<size_t, std::string> takers_;
};

}  // namespace tenon
