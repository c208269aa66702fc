// ByteTrack (Zhang et al., 2022): tracks are matched by overlap with the confident detections first, and those that are
// left with the weak ones, which is what a half-hidden object gives.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "pipeline/tracking/assignment.h"
#include "pipeline/tracking/box_motion.h"
#include "tenon/detect.h"

namespace tenon {
namespace {

constexpr float kLeastOverlap = 0.1F, kLeastWeakOverlap = 0.4F;
/// Detectors waver between like classes, so another class only makes a match less good.
constexpr float kOtherClassShare = 0.6F;
/// Where one object hides another, the boxes of both tracks fit. The one in view was seen last, and with a like score.
constexpr float kUnseenShare = 0.7F, kScoreWeight = 0.5F;
/// A track that was seen less often may be of nothing. It gets only what the others leave, and soon ends.
constexpr int kSightingsToConfirm = 2, kMissesOfTheUnconfirmed = 3;
constexpr size_t kMostTracks = size_t{2} * Tracker::kMostDetections;

struct Track {
  int64_t number = 0;
  BoxMotion motion;
  int class_index = 0;
  float score = 0;
  int64_t sightings = 1;
  int64_t misses = 0;  ///< Updates since it was seen.
  double unseen_frames = 0;

  bool is_confirmed() const { return sightings >= kSightingsToConfirm; }
};

/// Intersection over union. A box of no area counts as a thin one, so that it can still be followed.
float share_of_overlap(const BoxMotion::Corners& a, const BoxMotion::Corners& b) {
  constexpr float kMargin = 1e-3F;
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]) + kMargin;
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]) + kMargin;
  if (!(width > 0 && height > 0)) return 0;
  const auto area = [](const BoxMotion::Corners& box) {
    return (box[2] - box[0] + kMargin) * (box[3] - box[1] + kMargin);
  };
  return width * height / (area(a) + area(b) - width * height);
}

float likeness_of(const Track& track, const Detection& found) {
  return (found.class_index == track.class_index ? 1 : kOtherClassShare) * (track.misses > 1 ? kUnseenShare : 1) *
         (1 - kScoreWeight * std::min(std::abs(found.score - track.score), 1.0F));
}

/// Gives tracks their detections, and takes those out of `detections`.
void match_tracks(const std::vector<Track*>& tracks, std::vector<Detection*>& detections, float least_overlap) {
  if (tracks.empty() || detections.empty()) return;
  std::vector<float> gains;
  gains.reserve(tracks.size() * detections.size());
  for (const Track* track : tracks) {
    const BoxMotion::Corners expected = track->motion.box();
    for (const Detection* found : detections) {
      const float overlap = share_of_overlap(expected, found->box);
      gains.push_back(overlap >= least_overlap ? overlap * likeness_of(*track, *found) : 0);
    }
  }
  const std::vector<int> chosen =
      best_assignment(gains, static_cast<int>(tracks.size()), static_cast<int>(detections.size()));
  for (size_t i = 0; i < tracks.size(); ++i) {
    if (chosen[i] < 0) continue;
    Track& track = *tracks[i];
    Detection& found = *detections[chosen[i]];
    found.track = track.number;
    track.motion.correct(found.box);
    track = {track.number, track.motion, found.class_index, found.score, track.sightings + 1};
  }
  std::erase_if(detections, [](const Detection* found) { return found->track.has_value(); });
}

void check_trackable(std::span<const Detection> detections, double frames) {
  if (detections.size() > Tracker::kMostDetections) {
    fail(ErrorCode::kInvalidArgument, "a tracker takes up to {} detections in a frame, not {}. Keep only the best.",
         Tracker::kMostDetections, detections.size());
  }
  const auto is_finite = [](const Detection& found) {
    return std::isfinite(std::accumulate(found.box.begin(), found.box.end(), double{found.score}));
  };
  if (!(frames > 0 && std::isfinite(frames)) || !std::ranges::all_of(detections, is_finite))
    fail(ErrorCode::kInvalidArgument, "a tracker needs finite boxes and scores, and a step of more than zero frames");
}

}  // namespace

// A nested type would be exported with its class.
struct __attribute__((visibility("hidden"))) Tracker::State {
  /// Those of this frame that have no detection yet.
  template <class Wanted>
  std::vector<Track*> unmatched(const Wanted& wanted) {
    std::vector<Track*> picked;
    for (Track& track : tracks)
      if (track.misses > 0 && wanted(track)) picked.push_back(&track);
    return picked;
  }

  TrackOptions options;
  std::vector<Track> tracks;
  int64_t last_number = 0;
};

Tracker::Tracker(const TrackOptions& options) : state_(std::make_unique<State>(State{options})) {
  if (options.confidence >= 0 && options.confidence <= 1 && options.patience_frames >= 0) return;
  fail(ErrorCode::kInvalidArgument, "a tracker's confidence is from 0 to 1 and its patience at least 0, not {} and {}",
       options.confidence, options.patience_frames);
}
Tracker::Tracker(Tracker&&) noexcept = default;
Tracker& Tracker::operator=(Tracker&&) noexcept = default;
Tracker::~Tracker() = default;

void Tracker::update(std::span<Detection> detections, double frames) {
  check_trackable(detections, frames);
  std::vector<Track>& tracks = state_->tracks;
  std::erase_if(tracks, [&](const Track& track) {
    return track.unseen_frames + frames - 1 > state_->options.patience_frames ||
           (!track.is_confirmed() && track.misses >= kMissesOfTheUnconfirmed);
  });
  for (Track& track : tracks) {
    track.motion.predict(frames, track.misses++ > 0);
    track.unseen_frames += frames;
  }
  std::vector<Detection*> confident, weak;
  for (Detection& found : detections) {
    found.track.reset();
    (found.score > state_->options.confidence ? confident : weak).push_back(&found);
  }
  const auto is_confirmed = [](const Track& track) { return track.is_confirmed(); };
  match_tracks(state_->unmatched(is_confirmed), confident, kLeastOverlap);
  match_tracks(state_->unmatched(is_confirmed), weak, kLeastWeakOverlap);
  match_tracks(state_->unmatched(std::not_fn(is_confirmed)), confident, kLeastOverlap);
  for (Detection* found : confident) {
    found->track = ++state_->last_number;
    tracks.push_back({*found->track, BoxMotion(found->box), found->class_index, found->score});
  }
  if (tracks.size() <= kMostTracks) return;
  std::ranges::stable_sort(tracks, {}, &Track::unseen_frames);
  tracks.erase(tracks.begin() + kMostTracks, tracks.end());
}

}  // namespace tenon
