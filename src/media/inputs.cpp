#include "media/inputs.h"

#include <sys/stat.h>

#include <map>

#include "base/address.h"
#include "base/error.h"
#include "io/text.h"
#include "media/folder.h"

namespace tenon {
namespace {

constexpr std::string_view kImageExtensions = " jpg jpeg jpe jfif mpo png webp bmp dib ";
/// Someone who has these in a folder expects results for them, so each is an error and not merely passed over.
constexpr std::string_view kUnreadableImageExtensions =
    " gif tif tiff heic heif avif jxl jp2 j2k pbm pgm ppm pnm pfm tga exr hdr dng dcm ";
constexpr std::string_view kVideoExtensions =
    " mp4 m4v mov qt mkv webm avi mpg mpeg m2v vob mxf dv ts mts m2ts wmv asf flv f4v ogv 3gp 3g2 y4m nut ivf dav mjpeg"
    " mjpg h264 h265 264 265 hevc ";
constexpr std::string_view kListExtensions = " txt lst list ";

bool has_extension(std::string_view name, std::string_view extensions) {
  const std::string extension = extension_of(name);
  return extension.find(' ') == std::string::npos &&
         extensions.find(format(" {} ", extension)) != std::string_view::npos;
}

bool names_image_or_video(std::string_view name) {
  return names_readable_image(name) || has_extension(name, kUnreadableImageExtensions) ||
         has_extension(name, kVideoExtensions);
}

class Lister {
 public:
  Lister(const std::function<void(const Error&)>& failure, const std::function<void(std::string_view)>& notice)
      : failure_(failure), notice_(notice) {}

  void add(const std::string& name, bool is_listed) {
    // A list's lines are many, so there a name that ends like an image's is taken for one unseen.
    if (resembles_address(name)) {
      add_address(name);
    } else if (!(is_listed && names_readable_image(name)) && is_folder(name)) {
      add_folder(name);
    } else if (!is_listed && has_extension(name, kListExtensions)) {
      add_list(name);
    } else {
      files_.push_back({name, kind_of_input(name)});
    }
  }

  std::vector<InputFile> take() { return std::move(files_); }

 private:
  void add_address(const std::string& name) {
    try {
      parse_address(name);
    } catch (const Error& error) {
      return failure_(error);
    }
    // Two cameras may differ only in what is not shown.
    std::string shown = without_secrets(name);
    if (const int number = ++addresses_[shown]; number > 1) shown += format("#{}", number);
    files_.push_back({name, kind_of_input(name), std::move(shown)});
  }

  void add_folder(const std::string& path) {
    FolderListing listing = list_folder(path, names_image_or_video, "images and videos", failure_);
    if (notice_ && !listing.passed_over.empty()) notice_(listing.passed_over);
    if (listing.is_whole && listing.files.empty()) {
      failure_(Error(ErrorCode::kInvalidArgument,
                     format("the folder {} holds no images or videos. Check the path.", quote(path))));
    }
    for (std::string& file : listing.files) {
      const InputKind kind = kind_of_input(file);
      files_.push_back({std::move(file), kind});
    }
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
      // As a file manager's "copy as path" gives it, or as it was typed for a shell.
      if (line.size() >= 2 && line.front() == line.back() && (line.front() == '"' || line.front() == '\''))
        line = line.substr(1, line.size() - 2);
      if (line.empty()) continue;
      const std::string beside = folder + std::string(line.starts_with("./") ? line.substr(2) : line);
      struct stat status = {};
      const bool is_beside = !folder.empty() && line.front() != '/' && stat(beside.c_str(), &status) == 0;
      add(is_beside ? beside : std::string(line), true);
    }
  }

  const std::function<void(const Error&)>& failure_;
  const std::function<void(std::string_view)>& notice_;
  std::vector<InputFile> files_;
  std::map<std::string, int> addresses_;  ///< How often each has been shown.
};

}  // namespace

std::vector<InputFile> list_inputs(std::span<const std::string> names, const std::function<void(const Error&)>& failure,
                                   const std::function<void(std::string_view)>& notice) {
  Lister lister(failure, notice);
  for (const std::string& name : names) lister.add(name, false);
  return lister.take();
}

InputKind kind_of_input(std::string_view name) {
  if (name.starts_with("/dev/video") || name.starts_with("/dev/v4l/")) return InputKind::kCamera;
  if (!is_address(name)) return has_extension(name, kVideoExtensions) ? InputKind::kVideo : InputKind::kImage;
  const std::string_view path = path_in_address(name);
  // Cameras serve Motion JPEG and raw H.264 over HTTP.
  const bool is_file =
      is_http(name) && has_extension(path, kVideoExtensions) && !has_extension(path, " mjpeg mjpg 264 265 ");
  return is_file ? InputKind::kVideo : InputKind::kCamera;
}

bool is_http(std::string_view name) { return is_address(name) && lower_case(name).starts_with("http"); }

bool names_readable_image(std::string_view name) { return has_extension(name, kImageExtensions); }

}  // namespace tenon
