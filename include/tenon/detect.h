// Objects in images and video, from an engine that `tenon build` made of a detector. Needs NVIDIA's driver and no
// compiler. Failures are thrown as tenon::Error.
#pragma once

#include "tenon/pipeline.h"

namespace tenon {

/// What a detector gives beside each box: nothing, a mask, keypoints, or an oriented box.
enum class DetectionTask : uint8_t { kDetect, kSegment, kPose, kOriented };

/// What is not set stays as it was when the engine was built.
struct DetectOptions {
  std::optional<float> confidence;  ///< A score must exceed this. By default 0.25.
  std::optional<float> iou;         ///< A box that shares more with a better one is dropped. By default 0.7.
  std::optional<bool> agnostic;     ///< Whether that holds across classes too. By default not.
  /// For each frame, by default 300. At most 1,000, unless the engine was built with more.
  std::optional<int> max_detections;
  std::optional<std::vector<int>> classes;  ///< Those to report. Empty for all.

  friend bool operator==(const DetectOptions&, const DetectOptions&) = default;
};

struct Keypoint {
  float x = 0;
  float y = 0;
  float score = 1;  ///< That it is visible.
};

struct TENON_API OrientedBox {
  float x = 0;  ///< The centre.
  float y = 0;
  float width = 0;
  float height = 0;
  float angle = 0;  ///< In radians, from the x axis towards the y axis: clockwise on a screen.

  /// In order around the box.
  std::array<std::array<float, 2>, 4> corners() const;
};

/// A rectangle of the frame, outside which the object has no pixel.
struct Mask {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;  ///< Row by row: 1 for the object, else 0.
};

/// Positions are in the pixels of the upright frame.
struct Detection {
  std::array<float, 4> box = {};  ///< Left, top, right and bottom, within the frame.
  float score = 0;
  int class_index = 0;
  std::vector<Keypoint> keypoints;
  std::optional<OrientedBox> oriented;  ///< `box` then encloses it.
  std::optional<Mask> mask;
  std::optional<int64_t> track;  ///< From a Tracker, which counts from 1.
};

struct TrackOptions {
  /// A detection whose score exceeds this always gets a track. A weaker one can only continue one, so give the tracker
  /// the detections down to a score of about 0.1.
  float confidence = 0.25F;
  double patience_frames = 60;  ///< How long an object may go unseen and keep its track.
};

/// Follows objects through the frames of one source, by the ByteTrack method. Belongs to one thread at a time.
class TENON_API Tracker {
 public:
  static constexpr int kMostDetections = 2000;

  explicit Tracker(const TrackOptions& options = {});
  Tracker(Tracker&&) noexcept;
  Tracker& operator=(Tracker&&) noexcept;
  ~Tracker();

  /// Sets the `track` of the detections in a frame that comes `frames` after the last. Call it for empty frames too.
  /// Throws kInvalidArgument for more than kMostDetections, or a number that is not finite.
  void update(std::span<Detection> detections, double frames = 1);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The whole pixels of `box` that are in the frame: left, top, right and bottom, each rounded as Pillow's `crop` does.
/// In NV12, left and top go down to even numbers. Nothing if there are none.
TENON_API std::optional<std::array<int, 4>> crop_box(const Frame& frame, const std::array<float, 4>& box);
/// That part of the frame, to submit to another pipeline. It shares the frame's pixels, wherever they are.
TENON_API std::optional<Frame> crop_of(const Frame& frame, const std::array<float, 4>& box);

/// Any number of threads may call it at once.
class TENON_API Detector {
 public:
  /// One model, loaded on each GPU that is to share the work. Sets the `decode_inputs` of `pipeline_options`.
  explicit Detector(const std::vector<Engine>& engines, const DetectOptions& options = {},
                    PipelineOptions pipeline_options = {});
  explicit Detector(const Engine& engine, const DetectOptions& options = {}, PipelineOptions pipeline_options = {});
  Detector(Detector&&) noexcept;
  Detector& operator=(Detector&&) noexcept;
  ~Detector();

  DetectionTask task() const;
  /// By class. Empty if the model has no names for them.
  const std::vector<std::string>& labels() const;

  /// One frame at the lowest latency, as `Pipeline::run`. The best come first.
  std::vector<Detection> detect(const Frame& frame);

  /// For futures, files, folders, videos and cameras.
  Pipeline& pipeline();
  /// What a result of that pipeline holds, the best first. Nothing for a frame that was dropped or cancelled.
  std::vector<Detection> detections(const FrameResult& result) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon
