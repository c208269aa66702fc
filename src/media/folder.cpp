#include "media/folder.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <memory>
#include <set>
#include <system_error>

#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

constexpr int kDeepestFolder = 64;
constexpr size_t kMostKindsNamed = 8;

class FolderWalk {
 public:
  FolderWalk(const std::function<bool(std::string_view)>& wanted, const std::function<void(const Error&)>& failure)
      : wanted_(wanted), failure_(failure) {}

  FolderListing list(const std::string& path, std::string_view wanted_kinds) {
    top_ = path;
    add_folder(path, 0);
    std::vector<std::string> kinds;
    for (const auto& [kind, others] : others_) {
      if (kinds.size() == kMostKindsNamed)
        kinds.push_back(format("and {} more kinds", others_.size() - kMostKindsNamed));
      if (kinds.size() > kMostKindsNamed) break;
      kinds.push_back(others.count == 1
                          ? format("{}{}", quote(others.first), kind.starts_with('.') ? "" : " (" + kind + ")")
                          : format("{} like {} ({})", others.count, quote(others.first), printable(kind)));
    }
    if (!kinds.empty()) {
      listing_.passed_over =
          format("looking for {} in {}, passed over {}", wanted_kinds, quote(path), join(kinds, ", "));
    }
    return std::move(listing_);
  }

 private:
  struct Others {
    size_t count = 0;
    std::string first;
  };

  void pass_over(const std::string& path, const std::string& kind) {
    if (Others& others = others_[kind]; others.count++ == 0) others.first = path;
  }

  void give_up(const std::string& path, std::string_view cause) {
    listing_.is_whole = false;
    failure_(Error(ErrorCode::kIo, format("cannot read the folder {}: {}", quote(path), cause)));
  }

  void add_folder(const std::string& path, int depth) {
    if (depth > kDeepestFolder) return give_up(path, format("it is over {} deep", kDeepestFolder));
    std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), [](DIR* open) { return closedir(open); });
    struct stat status = {};
    if (!folder || fstat(dirfd(folder.get()), &status) != 0)
      return give_up(path, std::generic_category().message(errno));
    // Links can lead back to a folder.
    if (!seen_.emplace(status.st_dev, status.st_ino).second) return pass_over(path, "already read by another name");
    std::vector<std::pair<std::string, unsigned char>> entries;
    const auto next = [&] {
      errno = 0;
      return readdir(folder.get());
    };
    while (const dirent* entry = next()) {
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") entries.emplace_back(name, entry->d_type);
      if (++entry_count_ <= kMostFolderEntries) continue;
      fail(ErrorCode::kUnsupported, "{} holds over {} files. Name a smaller folder.", quote(top_), kMostFolderEntries);
    }
    if (errno != 0) give_up(path, std::generic_category().message(errno));
    folder.reset();
    std::ranges::sort(entries);
    for (const auto& [name, type] : entries) {
      std::string child = format("{}{}{}", path, path.ends_with('/') ? "" : "/", name);
      // Hidden files include the "._name.jpg" that macOS leaves beside each image.
      if (name.starts_with('.')) {
        pass_over(child, "hidden");
      } else if (type == DT_DIR || (type != DT_REG && is_folder(child))) {
        add_folder(child, depth + 1);
      } else if (wanted_(child)) {
        listing_.files.push_back(std::move(child));
      } else {
        const std::string extension = extension_of(child);
        pass_over(child, extension.empty() ? "no extension" : "." + extension);
      }
    }
  }

  const std::function<bool(std::string_view)>& wanted_;
  const std::function<void(const Error&)>& failure_;
  std::string top_;
  FolderListing listing_;
  size_t entry_count_ = 0;
  std::map<std::string, Others> others_;  ///< By kind.
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

FolderListing list_folder(const std::string& path, const std::function<bool(std::string_view)>& wanted,
                          std::string_view wanted_kinds, const std::function<void(const Error&)>& failure) {
  return FolderWalk(wanted, failure).list(path, wanted_kinds);
}

std::string extension_of(std::string_view path) {
  const size_t dot = path.find_last_of("./");
  return dot == std::string_view::npos || path[dot] == '/' ? "" : lower_case(path.substr(dot + 1));
}

bool is_folder(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

}  // namespace tenon
