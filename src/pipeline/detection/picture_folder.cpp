#include "pipeline/detection/picture_folder.h"

#include <filesystem>

#include "base/error.h"
#include "media/jpeg_writer.h"
#include "pipeline/output_paths.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

}  // namespace

PictureFolder::PictureFolder(std::string path, std::span<const std::string> inputs) : path_(std::move(path)) {
  std::error_code error;
  for (const std::string& input : inputs) {
    for (const fs::path& file : {fs::absolute(input, error), fs::canonical(input, error)}) {
      if (!fs::equivalent(file.parent_path(), path_, error)) continue;
      fail(ErrorCode::kInvalidArgument, "drawing into {} could overwrite the input {}. Choose another folder.",
           quote(path_), quote(input));
    }
  }
  make_output_folder(path_);
}

std::string PictureFolder::new_path(const std::string& source, std::string_view extension) {
  constexpr size_t kLongestStem = 200;
  std::string stem = fs::path(source.substr(0, source.find_last_not_of('/') + 1)).stem();
  if (stem.empty() || stem.size() > kLongestStem) stem = "picture";
  std::string name = stem + std::string(extension);
  for (int number = 2; !names_.insert(name).second; ++number) name = format("{}-{}{}", stem, number, extension);
  return fs::path(path_) / name;
}

void PictureFolder::add(const Frame& frame, const Image& image) {
  std::erase_if(videos_, [&](const auto& entry) {
    const auto& [source, video] = entry;
    const bool has_ended = !video.live && !frame.live && (source != frame.source || frame.index == 0);
    if (has_ended) video.writer->finish();
    return has_ended;
  });
  if (!frame.index) return write_jpeg(new_path(frame.source, ".jpg"), image);
  if (!videos_.contains(frame.source)) {
    auto writer =
        std::make_unique<VideoWriter>(new_path(frame.source, ".mp4"), image.width, image.height, frame.frame_rate);
    videos_[frame.source] = {std::move(writer), frame.live};
  }
  videos_[frame.source].writer->write(image);
}

void PictureFolder::finish() {
  for (const auto& [source, video] : videos_) video.writer->finish();
  videos_.clear();
}

}  // namespace tenon
