#include "media/inputs.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <set>
#include <system_error>

#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

// Some of these we cannot decode. They are listed so that they are reported and not passed over.
constexpr std::string_view kImageExtensions = " jpg jpeg jpe jfif png webp bmp dib gif tif tiff heic heif avif ";
constexpr std::string_view kVideoExtensions =
    " mp4 m4v mov mkv webm avi mpg mpeg ts mts m2ts wmv asf flv ogv 3gp y4m nut mjpeg mjpg h264 h265 hevc ";
constexpr std::string_view kListExtensions = " txt lst list ";
constexpr std::string_view kStreamSchemes = " rtsp rtsps rtmp rtmps rtp srt udp tcp http https ";
constexpr int kDeepestFolder = 64;

bool is_among(std::string_view word, std::string_view words) {
  return word.find(' ') == std::string_view::npos &&
         words.find(format(" {} ", lower_case(word))) != std::string_view::npos;
}

bool has_extension(std::string_view name, std::string_view extensions) {
  const size_t dot = name.rfind('.');
  return dot != std::string_view::npos && is_among(name.substr(dot + 1), extensions);
}

bool is_folder(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

class Lister {
 public:
  explicit Lister(const std::function<void(const Error&)>& failure) : failure_(failure) {}

  void add(const std::string& name, bool may_be_list) {
    if (!is_address(name) && !has_extension(name, kImageExtensions) && is_folder(name)) {
      add_top_folder(name);
    } else if (may_be_list && !is_address(name) && has_extension(name, kListExtensions)) {
      add_list(name);
    } else {
      files_.push_back({name, kind_of_input(name)});
    }
  }

  void add_top_folder(const std::string& path) {
    const size_t before = files_.size();
    seen_.clear();
    if (add_folder(path, 0) && files_.size() == before) {
      failure_(Error(ErrorCode::kInvalidArgument,
                     format("the folder {} holds no images or videos. Check the path.", quote(path))));
    }
  }

  std::vector<InputFile> take() { return std::move(files_); }

 private:
  bool add_folder(const std::string& path, int depth) {
    std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(path.c_str()), [](DIR* open) { return closedir(open); });
    struct stat status = {};
    if (!listing || fstat(dirfd(listing.get()), &status) != 0 || depth > kDeepestFolder) {
      const std::string cause = depth > kDeepestFolder ? format("it is over {} deep", kDeepestFolder)
                                                       : std::generic_category().message(errno);
      failure_(Error(ErrorCode::kIo, format("cannot read the folder {}: {}", quote(path), cause)));
      return false;
    }
    // Links can lead back to a folder.
    if (!seen_.emplace(status.st_dev, status.st_ino).second) return true;
    std::vector<std::pair<std::string, bool>> entries;
    while (const dirent* entry = readdir(listing.get())) {
      if (entry->d_name[0] == '.') continue;
      std::string child = format("{}{}{}", path, path.ends_with('/') ? "" : "/", entry->d_name);
      const bool folder = entry->d_type == DT_DIR || (entry->d_type != DT_REG && is_folder(child));
      if (folder || has_extension(child, kImageExtensions) || has_extension(child, kVideoExtensions)) {
        entries.emplace_back(std::move(child), folder);
      }
    }
    listing.reset();
    std::ranges::sort(entries);
    for (auto& [child, folder] : entries) {
      if (folder) {
        add_folder(child, depth + 1);
      } else {
        const InputKind kind = kind_of_input(child);
        files_.push_back({std::move(child), kind});
      }
    }
    return true;
  }

  void add_list(const std::string& path) {
    std::string text;
    try {
      text = read_text_file(path, "list of inputs");
    } catch (const Error& error) {
      failure_(error);
    }
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    for (std::string_view line : split(text, "\r\n")) {
      // As a file manager's "copy as path" gives it.
      if (line.size() >= 2 && line.front() == '"' && line.back() == '"') line = line.substr(1, line.size() - 2);
      if (line.empty()) continue;
      const std::string beside = folder + std::string(line.starts_with("./") ? line.substr(2) : line);
      struct stat status = {};
      const bool is_beside = !folder.empty() && line.front() != '/' && stat(beside.c_str(), &status) == 0;
      add(is_beside ? beside : std::string(line), false);
    }
  }

  const std::function<void(const Error&)>& failure_;
  std::vector<InputFile> files_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

std::vector<InputFile> list_inputs(std::span<const std::string> names,
                                   const std::function<void(const Error&)>& failure) {
  Lister lister(failure);
  for (const std::string& name : names) {
    // A list's lines are many, so there a name that ends like an image's is taken for one unseen.
    is_folder(name) ? lister.add_top_folder(name) : lister.add(name, true);
  }
  return lister.take();
}

bool is_address(std::string_view name) {
  const size_t end = name.find("://");
  return end != std::string_view::npos && is_among(name.substr(0, end), kStreamSchemes);
}

InputKind kind_of_input(std::string_view name) {
  if (name.starts_with("/dev/video") || name.starts_with("/dev/v4l/")) return InputKind::kCamera;
  if (!is_address(name)) return has_extension(name, kVideoExtensions) ? InputKind::kVideo : InputKind::kImage;
  // Cameras serve Motion JPEG over HTTP.
  name = name.substr(0, name.find('?'));
  const bool is_file = lower_case(name).starts_with("http") && has_extension(name, kVideoExtensions) &&
                       !has_extension(name, " mjpeg mjpg ");
  return is_file ? InputKind::kVideo : InputKind::kCamera;
}

std::string without_credentials(std::string_view name) {
  if (!is_address(name)) return std::string(name);
  const size_t start = name.find("://") + 3;
  const size_t at = name.substr(0, name.find('/', start)).rfind('@');
  return at == std::string_view::npos ? std::string(name) : format("{}{}", name.substr(0, start), name.substr(at + 1));
}

}  // namespace tenon
