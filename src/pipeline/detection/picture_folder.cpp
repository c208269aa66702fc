#include "pipeline/detection/picture_folder.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/address.h"
#include "base/error.h"
#include "media/drawn_mark.h"
#include "media/inputs.h"
#include "media/jpeg_writer.h"
#include "pipeline/output_paths.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

std::string stem_of(std::string source) {
  constexpr size_t kLongestStem = 200;
  const bool has_address = is_address(source);
  if (has_address) source = source.substr(source.find("://") + 3, source.find_first_of("?#") - source.find("://") - 3);
  source.erase(source.find_last_not_of('/') + 1);
  // A host has no extension.
  std::string stem = has_address && source.find('/') == std::string::npos ? source : fs::path(source).stem().string();
  if (has_address) std::ranges::replace_if(stem, [](char c) { return c == ':' || c == '=' || c == '&'; }, '_');
  return stem.empty() || stem.size() > kLongestStem ? "picture" : stem;
}

/// Whatever its name, an address may be a camera's.
bool can_come_again(const std::string& source) {
  return !is_address(source) && kind_of_input(source) != InputKind::kCamera;
}

bool is_free_for_drawing(const std::string& path, bool may_replace) {
  std::error_code ignored;
  return !fs::exists(fs::symlink_status(path, ignored)) || (may_replace && is_drawn_by_tenon(path));
}

}  // namespace

PictureFolder::PictureFolder(std::string path, std::span<const std::string> inputs,
                             std::function<void(std::string_view)> notice)
    : path_(std::move(path)), notice_(std::move(notice)) {
  // A path such as "out/new/.." leads nowhere until it is made.
  make_output_folder(path_);
  std::error_code error;
  for (const std::string& input : inputs) {
    if (resembles_address(input)) continue;
    for (const fs::path& file : {fs::absolute(input, error), fs::canonical(input, error)}) {
      if (!fs::equivalent(file.parent_path(), path_, error)) continue;
      fail(ErrorCode::kInvalidArgument, "drawing into {} could overwrite the input {}. Choose another folder.",
           quote(path_), quote(input));
    }
  }
}

std::string PictureFolder::new_path(const std::string& source, std::string_view extension, bool may_replace) {
  const std::string stem = stem_of(source), plain = stem + std::string(extension);
  std::string in_the_way;
  for (int& number = last_numbers_[plain];;) {
    const std::string name = ++number == 1 ? plain : format("{}-{}{}", stem, number, extension);
    if (!names_.insert(name).second) continue;
    std::string path = fs::path(path_) / name;
    if (!is_free_for_drawing(path, may_replace)) {
      if (in_the_way.empty()) in_the_way = path;
      continue;
    }
    if (!in_the_way.empty() && notice_) {
      std::exchange(notice_, nullptr)(
          format("{} is kept, like any file that Tenon did not draw or cannot draw again; drawing {} instead",
                 quote(in_the_way), quote(path)));
    }
    return path;
  }
}

void PictureFolder::add(const Frame& frame, const Image& image) {
  if (!frame.index) return write_jpeg(new_path(frame.source, ".jpg", true), image);
  if (!videos_.contains(frame.input)) {
    const bool may_replace = can_come_again(frame.source);
    auto writer = std::make_unique<VideoWriter>(new_path(frame.source, ".mp4", may_replace), image.width, image.height,
                                                frame.frame_rate, frame.look ? *frame.look : VideoLook());
    videos_[frame.input] = {std::move(writer), frame.source, may_replace};
  }
  videos_[frame.input].writer->write(image, frame.time_seconds);
}

void PictureFolder::add(const Frame& frame, const LevelImage& image, int bits) {
  const bool may_replace = can_come_again(frame.source);
  const std::string ending = frame.index ? format("-{:06}.png", *frame.index) : ".png";
  write_level_png(new_path(frame.source, ending, may_replace), image, bits, may_replace);
}

void PictureFolder::end_video(int64_t input) {
  if (const auto ended = videos_.extract(input)) finish(ended.mapped());
}

void PictureFolder::finish(const Video& video) {
  // A file may have come there while the video was written.
  const std::string& path = video.writer->path();
  video.writer->finish(
      is_free_for_drawing(path, video.may_replace) ? path : new_path(video.source, ".mp4", video.may_replace),
      video.may_replace);
}

void PictureFolder::finish(bool only_cameras) {
  std::exception_ptr first_error;
  for (const auto& [input, video] : std::exchange(videos_, {})) {
    try {
      if (!only_cameras || !video.may_replace) finish(video);
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace tenon
