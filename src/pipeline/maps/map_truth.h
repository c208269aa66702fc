#pragma once

#include "media/level_image.h"
#include "pipeline/truth/image_index.h"
#include "tenon/pipeline.h"

namespace tenon {

/// Counts of pixels, over all images.
struct ClassOverlap {
  int class_index = 0;
  int64_t in_truth = 0;
  int64_t in_maps = 0;
  int64_t in_both = 0;

  double iou() const { return static_cast<double>(in_both) / static_cast<double>(in_truth + in_maps - in_both); }
};

/// Compares maps of classes with a folder that has NAME.png for each image NAME.jpg, in which 255 marks pixels that do
/// not count. A model with more than 255 classes has 65,535 for that.
class MapTruth {
 public:
  /// `classes` is zero if it is not known. With `counts_from_one`, 0 does not count either, and 1 is the model's class
  /// 0, as in ADE20K.
  MapTruth(std::string folder, int classes, bool counts_from_one);

  const std::vector<std::string>& files() const { return files_; }
  /// Throws if there is no truth for the frame, or it is of another size or has a class that the model lacks.
  void add(const Frame& frame, const LevelImage& classes);
  int64_t images() const { return static_cast<int64_t>(names_.taken()); }
  /// Those that are in the truth or in a map.
  std::vector<ClassOverlap> by_class() const;

 private:
  std::string folder_;
  int classes_;
  bool counts_from_one_;
  ImageIndex names_;
  std::vector<std::string> files_;
  std::vector<ClassOverlap> overlaps_;
};

}  // namespace tenon
