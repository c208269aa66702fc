// COCO's mean average precision, for boxes.
#pragma once

#include "pipeline/detection/truth.h"

namespace tenon {

/// The intersection over the union or, in a crowd, over the detection.
double overlap(const std::array<float, 4>& box, const TrueObject& object);

/// Each from 0 to 1.
struct AveragePrecision {
  double overall = 0;  ///< The mean over the IoU thresholds 0.50, 0.55, ... 0.95.
  double at_50 = 0;
  double at_75 = 0;
};

struct ClassPrecision {
  int class_index = 0;
  int64_t objects = 0;
  AveragePrecision precision;
};

/// As COCO's own evaluation does it: the best 100 detections of each class in an image count, precision is read at 101
/// recalls, and a class with no true object is left out. It keeps 8 bytes for each detection.
class PrecisionMeter {
 public:
  /// One image, with the best detection first.
  void add(std::span<const Detection> detections, std::span<const TrueObject> objects);
  std::vector<ClassPrecision> by_class() const;

 private:
  /// With a bit for each threshold.
  struct Outcome {
    float score = 0;
    uint16_t right = 0;
    uint16_t ignored = 0;
  };
  struct Tally {
    int64_t objects = 0;
    std::vector<Outcome> outcomes;
  };

  static double average_precision(std::span<const Outcome> ranked, int64_t objects, int threshold);

  std::map<int, Tally> tallies_;
};

/// `classes` must not be empty.
AveragePrecision mean_precision(std::span<const ClassPrecision> classes);

}  // namespace tenon
