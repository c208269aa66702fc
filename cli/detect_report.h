// The forms in which `detect` reports.
#pragma once

#include "base/file.h"
#include "coco_ids.h"
#include "pipeline/detection/mean_precision.h"
#include "second_model.h"

namespace tenon::cli {

using Labels = std::span<const std::string>;

/// `crops` is empty, or has one for each detection.
void print_detections(const Frame& frame, std::span<const Detection> detections, std::span<const CropReport> crops,
                      Labels labels, bool as_json);
void print_precision(std::span<const ClassPrecision> classes, int64_t images, Labels labels, bool as_json);

/// A results file as COCO's evaluation reads it. It appears whole at `finish`, or not at all.
class CocoResults {
 public:
  /// The ids are those of `truth`, which may be null and otherwise must outlive this.
  CocoResults(std::string path, Labels labels, const CocoTruth* truth, std::span<const InputFile> inputs);

  /// An input that was given twice is saved once. Throws if two are one image of the truth.
  void add(const Frame& frame, std::span<const Detection> detections);
  void finish();

 private:
  std::string image_id(const Frame& frame);
  std::optional<int64_t> category_id(int class_index) const;

  AtomicFile file_;
  const CocoTruth* truth_;
  CocoIds ids_;
  std::map<std::string, std::string> sources_;  ///< By their id in the truth.
  std::map<std::string, int64_t> last_frames_;  ///< By source.
  bool has_coco_classes_;
  bool has_coco_ids_;  ///< The classes are numbered as COCO's categories are.
  bool is_empty_ = true;
};

}  // namespace tenon::cli
