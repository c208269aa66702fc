// What a detector's engine saves about its program "decode".
#pragma once

#include "pipeline/preprocessing.h"
#include "runtime/executor.h"
#include "tenon/detect.h"

namespace tenon {

constexpr std::string_view kDetectionTopic = "detection";

// The program's own ports. Engines store these names.
/// float32[4]: the confidence, the IoU, the most detections, and 1 for agnostic suppression.
constexpr const char* kLimitsInput = "decode/limits";
/// uint8[class_slots]: 1 for each class to report.
constexpr const char* kWantedInput = "decode/wanted";
/// float32[batch, places, 6 + extras], the best first: the corners (or if oriented the centre and the size), the score,
/// the class, then the mask's coefficients, the keypoints or the angle. An unused place has the class -1.
constexpr const char* kRowsOutput = "decode/detections";
/// float16[batch, extras, height, width], for masks.
constexpr const char* kPrototypesOutput = "decode/prototypes";
constexpr int kRowStart = 6;

constexpr int kLeastPlaces = 1000;
constexpr int kMostDetections = 30'000;
constexpr int kMostKeypoints = 10'000;
constexpr int kMostClasses = 1'000'000;

/// Ultralytics' names.
constexpr std::array<std::string_view, 4> kTaskNames = {"detect", "segment", "pose", "obb"};

/// How a network gives its N candidates, where E is the number of extras.
enum class HeadLayout : uint8_t {
  kYolov5,        ///< [batch, N, 5 + classes + E]: the centre, the size, the objectness, the scores.
  kYolov8,        ///< [batch, 4 + classes + E, N]: the centre, the size, the scores.
  kEndToEnd,      ///< [batch, N, 6 + E], as kRowsOutput. It needs no suppression.
  kEfficientNms,  ///< The count, corners, scores and classes of EfficientNMS_TRT. They need none either.
  kDetr,          ///< Logits [batch, N, classes + 1] for a softmax, and centres and sizes [batch, N, 4] from 0 to 1.
  kRtDetr,        ///< The same with logits [batch, N, classes] for a sigmoid, or Ultralytics' one table of them.
  kBoxes,         ///< Final corners, scores and classes, of which there may be any number.
};
constexpr std::array<std::string_view, 7> kLayoutNames = {"yolov5", "yolov8",  "end2end", "efficient-nms",
                                                          "detr",   "rt-detr", "boxes"};

struct KeypointShape {
  int count = 0;
  int numbers = 3;  ///< x, y and perhaps a score.
  friend bool operator==(const KeypointShape&, const KeypointShape&) = default;
};

struct DetectorSettings {
  DetectionTask task = DetectionTask::kDetect;
  HeadLayout layout = HeadLayout::kYolov8;
  int classes = 0;  ///< Zero if neither the shapes nor any names tell.
  KeypointShape keypoints;
  ImageSize input;            ///< The network's.
  int places = kLeastPlaces;  ///< The most detections that the program can give.
  DetectOptions options;      ///< Those that were chosen.

  int class_slots() const;
  float confidence() const;
  bool suppresses() const { return layout == HeadLayout::kYolov5 || layout == HeadLayout::kYolov8; }
  friend bool operator==(const DetectorSettings&, const DetectorSettings&) = default;
};

/// `chosen`, and what it leaves open from `weaker`.
DetectOptions merged(DetectOptions chosen, const DetectOptions& weaker);

/// The inputs of "decode" for `settings.options`. Throws kInvalidArgument for one that is out of range.
TensorMap decode_inputs(const DetectorSettings& settings);

// The saved form, which is JSON. Loading throws kInvalidFile.
std::string save_detector(const DetectorSettings& settings);
DetectorSettings load_detector(std::string_view text);
/// Throws kInvalidArgument if the engine is not a detector's.
DetectorSettings saved_detector(const Settings& saved);

}  // namespace tenon
