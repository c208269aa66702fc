#pragma once

#include "pipeline/detection/settings.h"

namespace tenon {

/// The settings with which to decode for a tracker, which needs weak detections too. Throws kInvalidArgument if they
/// allow more than it takes.
DetectorSettings with_weak_detections(DetectorSettings settings);

/// A Tracker for each video and camera. Still images that follow one another in one folder count as a video.
class SourceTrackers {
 public:
  /// Videos come with only every so many of their frames.
  explicit SourceTrackers(float confidence, int every = 1) : confidence_(confidence), every_(every) {}

  /// Leaves the detections whose score exceeds the confidence, each with its track.
  void update(const Frame& frame, std::vector<Detection>& detections);
  void end_video(int64_t input) { videos_.erase(input); }

 private:
  struct Video {
    Tracker tracker;
    int64_t index = 0;
    double time_seconds = 0;
  };

  float confidence_;
  int every_;
  std::map<int64_t, Video> videos_;  ///< By input.
  std::optional<Tracker> images_;
  std::string folder_;
};

}  // namespace tenon
