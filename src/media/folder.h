#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tenon/error.h"

namespace tenon {

constexpr size_t kMostFolderEntries = 20'000'000;

struct FolderListing {
  std::vector<std::string> files;
  /// Says how many others there were, and of what kinds. Empty if there were none.
  std::string passed_over;
  bool is_whole = true;  ///< False if `failure` was called.
};

/// The files in a folder and below it that are `wanted` by their path, by name and without hidden ones. Links are
/// followed, and each folder is read once. One that cannot be read goes to `failure`. Throws kUnsupported past
/// kMostFolderEntries. `wanted_kinds` is for `passed_over`, as in "images or videos".
FolderListing list_folder(const std::string& path, const std::function<bool(std::string_view)>& wanted,
                          std::string_view wanted_kinds, const std::function<void(const Error&)>& failure);

/// What follows the last dot of the file's name, in lower case.
std::string extension_of(std::string_view path);
bool is_folder(const std::string& path);

}  // namespace tenon
