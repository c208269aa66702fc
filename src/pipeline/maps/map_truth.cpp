#include "pipeline/maps/map_truth.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "io/text.h"
#include "media/image.h"
#include "media/inputs.h"

namespace tenon {

MapTruth::MapTruth(std::string folder, int classes, bool counts_from_one)
    : folder_(std::move(folder)), classes_(classes), counts_from_one_(counts_from_one), overlaps_(size_t{1} << 16) {
  if (std::error_code ignored; !std::filesystem::is_directory(folder_, ignored))
    fail(ErrorCode::kInvalidArgument, "the truth {} is not a folder. Give the one with NAME.png for each image.",
         quote(folder_));
  for (const InputFile& file : list_inputs({&folder_, 1}, [](const Error& error) { throw error; })) {
    if (!lower_case(file.path).ends_with(".png")) continue;
    const std::string name = std::filesystem::path(file.path).lexically_relative(folder_).replace_extension();
    if (names_.add(name) == files_.size()) files_.push_back(file.path);
  }
}

void MapTruth::add(const Frame& frame, const LevelImage& classes) {
  const std::optional<size_t> name = frame.index ? std::nullopt : names_.find(frame.source);
  if (!name) {
    fail(ErrorCode::kInvalidArgument,
         "{} has no map for {}. It needs NAME.png for each image NAME.jpg, and takes no video.", quote(folder_),
         quote(frame.source));
  }
  names_.take(*name, frame.source, quote(folder_));
  const std::string& path = files_[*name];
  const LevelImage truth = decode_level_png(read_image_file(path), path);
  if (truth.width != classes.width || truth.height != classes.height) {
    fail(ErrorCode::kInvalidArgument,
         "the truth {} is {}x{}, and its image is {}x{} when upright. Save them at one size.", quote(path), truth.width,
         truth.height, classes.width, classes.height);
  }
  const int shift = counts_from_one_ ? 1 : 0, unmarked = classes_ + shift > 255 ? 65'535 : 255;
  for (size_t i = 0; i < truth.levels.size(); ++i) {
    const int right = truth.levels[i] - shift;
    if (right < 0 || truth.levels[i] == unmarked) continue;
    if (classes_ > 0 && right >= classes_) {
      fail(
          ErrorCode::kInvalidArgument,
          "the truth {} has the level {}, and the model has {} classes. Give --reduce-labels if it counts them from 1, "
          "and use {} for pixels that do not count.",
          quote(path), truth.levels[i], classes_, unmarked);
    }
    ++overlaps_[right].in_truth;
    ++overlaps_[classes.levels[i]].in_maps;
    overlaps_[right].in_both += right == classes.levels[i] ? 1 : 0;
  }
}

std::vector<ClassOverlap> MapTruth::by_class() const {
  std::vector<ClassOverlap> present;
  for (size_t i = 0; i < overlaps_.size(); ++i) {
    if (overlaps_[i].in_truth + overlaps_[i].in_maps > 0)
      present.emplace_back(overlaps_[i]).class_index = static_cast<int>(i);
  }
  return present;
}

}  // namespace tenon
