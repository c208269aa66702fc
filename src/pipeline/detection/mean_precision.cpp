#include "pipeline/detection/mean_precision.h"

#include <algorithm>

namespace tenon {
namespace {

constexpr int kThresholds = 10;
constexpr int kRecalls = 101;
constexpr int kMostOfAClass = 100;

}  // namespace

double overlap(const std::array<float, 4>& box, const TrueObject& object) {
  const auto shared_side = [&](int axis) {
    return std::min<double>(box[axis + 2], object.box[axis + 2]) - std::max<double>(box[axis], object.box[axis]);
  };
  if (shared_side(0) <= 0 || shared_side(1) <= 0) return 0;
  const auto area = [](const auto& of) { return (double{of[2]} - of[0]) * (double{of[3]} - of[1]); };
  const double shared = shared_side(0) * shared_side(1);
  return shared / (object.crowd ? area(box) : area(box) + area(object.box) - shared);
}

void PrecisionMeter::add(std::span<const Detection> detections, std::span<const TrueObject> objects) {
  for (const TrueObject& object : objects) tallies_[object.class_index].objects += object.crowd ? 0 : 1;
  std::vector<uint16_t> claimed(objects.size());
  std::map<int, int> counts;
  for (const Detection& found : detections) {
    if (++counts[found.class_index] > kMostOfAClass) continue;
    std::vector<std::pair<size_t, double>> overlaps;
    for (size_t i = 0; i < objects.size(); ++i) {
      if (objects[i].class_index == found.class_index) overlaps.emplace_back(i, overlap(found.box, objects[i]));
    }
    Outcome outcome = {found.score};
    for (int threshold = 0; threshold < kThresholds; ++threshold) {
      const auto bit = static_cast<uint16_t>(1 << threshold);
      const double least = 0.5 + 0.05 * threshold;
      std::optional<std::pair<size_t, double>> best;
      bool in_crowd = false;
      for (const auto& [i, share] : overlaps) {
        if (share < least) continue;
        in_crowd |= objects[i].crowd;
        if (!objects[i].crowd && (claimed[i] & bit) == 0 && (!best || share >= best->second)) best = {i, share};
      }
      if (best) {
        claimed[best->first] |= bit;
        outcome.right |= bit;
      } else if (in_crowd) {
        outcome.ignored |= bit;
      }
    }
    tallies_[found.class_index].outcomes.push_back(outcome);
  }
}

double PrecisionMeter::average_precision(std::span<const Outcome> ranked, int64_t objects, int threshold) {
  // At each right detection, and then the best that any later one reaches.
  std::vector<double> precisions;
  int64_t counted = 0;
  for (const Outcome& outcome : ranked) {
    counted += (outcome.ignored >> threshold & 1) == 0 ? 1 : 0;
    if ((outcome.right >> threshold & 1) != 0)
      precisions.push_back(static_cast<double>(precisions.size() + 1) / static_cast<double>(counted));
  }
  for (size_t i = precisions.size(); i-- > 1;) precisions[i - 1] = std::max(precisions[i - 1], precisions[i]);

  double total = 0;
  size_t at = 0;
  for (int step = 0; step < kRecalls; ++step) {
    // In floating point, as COCO's code has it: 7 of 20 falls just short of its 0.35.
    while (at < precisions.size() && static_cast<double>(at + 1) / static_cast<double>(objects) < step * 0.01) ++at;
    if (at < precisions.size()) total += precisions[at];
  }
  return total / kRecalls;
}

std::vector<ClassPrecision> PrecisionMeter::by_class() const {
  std::vector<ClassPrecision> classes;
  for (const auto& [class_index, tally] : tallies_) {
    if (tally.objects == 0) continue;
    std::vector<Outcome> ranked = tally.outcomes;
    std::ranges::stable_sort(ranked, std::greater(), &Outcome::score);
    AveragePrecision precision;
    for (int threshold = 0; threshold < kThresholds; ++threshold) {
      const double average = average_precision(ranked, tally.objects, threshold);
      precision.overall += average / kThresholds;
      if (threshold == 0) precision.at_50 = average;
      if (threshold == 5) precision.at_75 = average;
    }
    classes.push_back({class_index, tally.objects, precision});
  }
  return classes;
}

AveragePrecision mean_precision(std::span<const ClassPrecision> classes) {
  AveragePrecision mean;
  const auto count = static_cast<double>(classes.size());
  for (const ClassPrecision& one : classes) {
    mean.overall += one.precision.overall / count;
    mean.at_50 += one.precision.at_50 / count;
    mean.at_75 += one.precision.at_75 / count;
  }
  return mean;
}

}  // namespace tenon
