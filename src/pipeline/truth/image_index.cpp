#include "pipeline/truth/image_index.h"

#include <algorithm>
#include <filesystem>
#include <functional>

#include "base/error.h"
#include "io/fold_case.h"
#include "io/text.h"

namespace tenon {
namespace {

std::string plain_path(std::string_view name) {
  std::vector<std::string_view> parts = split(name, "/\\");
  std::erase_if(parts, [](std::string_view part) { return part.empty() || part == "." || part == ".."; });
  return join(parts, "/");
}

/// "a/b/c.jpg", "b/c.jpg", then "c.jpg".
std::vector<std::string_view> path_endings(std::string_view path) {
  constexpr size_t kMostParts = 8;
  std::vector<std::string_view> endings = {path};
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/', slash + 1))
    endings.push_back(path.substr(slash + 1));
  if (endings.size() > kMostParts) endings.erase(endings.begin(), endings.end() - kMostParts);
  return endings;
}

}  // namespace

size_t ImageIndex::add(std::string_view name) {
  const auto [known, is_new] = numbers_.emplace(plain_path(name), names_.size());
  if (!is_new) return known->second;
  names_.push_back(known->first);
  for (const std::string_view ending : path_endings(known->first))
    by_ending_[fold_case(ending)].push_back(known->second);
  return known->second;
}

std::optional<size_t> ImageIndex::find(const std::string& path, bool whole) const {
  std::error_code ignored;
  const std::string full = plain_path(std::filesystem::absolute(path, ignored).lexically_normal().string());
  for (const std::string_view with_extension : path_endings(full)) {
    const size_t dot = with_extension.find_last_of("./");
    const bool has_extension = dot != std::string_view::npos && with_extension[dot] == '.';
    for (const std::string_view ending : {with_extension, with_extension.substr(0, has_extension ? dot : 0)}) {
      const auto found = by_ending_.find(fold_case(ending));
      if (found == by_ending_.end() || ending.empty()) continue;
      const auto is_whole = [&](size_t name) {
        return std::ranges::count(names_[name], '/') == std::ranges::count(ending, '/');
      };
      const auto is_exact = [&](size_t name) { return names_[name].ends_with(ending); };
      std::vector<size_t> fitting = found->second;
      if (whole || std::ranges::any_of(fitting, is_whole)) std::erase_if(fitting, std::not_fn(is_whole));
      if (std::ranges::any_of(fitting, is_exact)) std::erase_if(fitting, std::not_fn(is_exact));
      if (!fitting.empty()) return fitting.size() == 1 ? std::optional(fitting.front()) : std::nullopt;
    }
  }
  return std::nullopt;
}

void ImageIndex::take(size_t name, const std::string& path, std::string_view what) {
  const std::string& first = takers_.emplace(name, path).first->second;
  if (std::error_code ignored; first == path || std::filesystem::equivalent(first, path, ignored)) return;
  fail(ErrorCode::kInvalidArgument, "{} has only {} for both {} and {}. Give each image its own, with its folder.",
       what, quote(names_[name]), quote(first), quote(path));
}

}  // namespace tenon
