#include "pipeline/tracking/source_trackers.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {
namespace {

constexpr float kWeakestTracked = 0.1F;
constexpr double kAssumedFrameRate = 30;
constexpr double kPatienceSeconds = 2;
/// However few frames are taken, a track outlasts so many of them.
constexpr double kLeastPatienceSteps = 3;
/// Frames arrive unevenly, so their times count only where a camera was gone.
constexpr double kGapSeconds = 1;

}  // namespace

DetectorSettings with_weak_detections(DetectorSettings settings) {
  if (settings.options.max_detections > Tracker::kMostDetections) {
    fail(ErrorCode::kInvalidArgument, "tracking takes up to {} detections in a frame. Lower --max-detections from {}.",
         Tracker::kMostDetections, *settings.options.max_detections);
  }
  settings.options.confidence = std::min(settings.confidence(), kWeakestTracked);
  return settings;
}

void SourceTrackers::update(const Frame& frame, std::vector<Detection>& detections) {
  if (frame.index) {
    const double rate = frame.frame_rate > 0 ? frame.frame_rate : kAssumedFrameRate;
    auto found = videos_.find(frame.input);
    if (found == videos_.end()) {
      const TrackOptions options = {confidence_, std::max(kPatienceSeconds * rate, (kLeastPatienceSteps + 1) * every_)};
      found = videos_.emplace(frame.input, Video{Tracker(options), *frame.index - 1, frame.time_seconds}).first;
    }
    Video& video = found->second;
    const auto counted = static_cast<double>(std::max<int64_t>(*frame.index - video.index, 1));
    const double timed = (frame.time_seconds - video.time_seconds) * rate;
    video.tracker.update(detections, frame.live && timed > counted + kGapSeconds * rate ? timed : counted);
    video.index = *frame.index;
    video.time_seconds = frame.time_seconds;
  } else {
    const std::string folder = frame.source.substr(0, frame.source.rfind('/') + 1);
    if (!images_ || folder != folder_) images_.emplace(TrackOptions{confidence_});
    folder_ = folder;
    images_->update(detections);
  }
  std::erase_if(detections, [&](const Detection& found) { return found.score <= confidence_; });
}

}  // namespace tenon
