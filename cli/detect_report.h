// The forms in which `detect` reports.
#pragma once

#include "base/file.h"
#include "pipeline/detection/mean_precision.h"

namespace tenon::cli {

using Labels = std::span<const std::string>;

void print_detections(const Frame& frame, std::span<const Detection> detections, Labels labels, bool as_json);
void print_precision(std::span<const ClassPrecision> classes, int64_t images, Labels labels, bool as_json);

/// A results file as COCO's evaluation reads it. It appears whole at `finish`, or not at all.
class CocoResults {
 public:
  /// The ids are those of `truth`, which may be null and otherwise must outlive this.
  CocoResults(std::string path, Labels labels, const CocoTruth* truth);

  void add(const Frame& frame, std::span<const Detection> detections);
  void finish();

 private:
  std::string image_id(const Frame& frame) const;
  std::optional<int64_t> category_id(int class_index) const;

  AtomicFile file_;
  const CocoTruth* truth_;
  bool has_coco_classes_;
  bool is_empty_ = true;
};

}  // namespace tenon::cli
