// Which of a network's outputs hold its candidates, and how.
#pragma once

#include "base/signature.h"
#include "pipeline/detection/settings.h"

namespace tenon {

/// What the user says of a model. It comes before the metadata.
struct HeadChoices {
  std::optional<DetectionTask> task;
  std::optional<HeadLayout> layout;
  std::optional<KeypointShape> keypoints;

  friend bool operator==(const HeadChoices&, const HeadChoices&) = default;
};

struct Head {
  DetectionTask task = DetectionTask::kDetect;
  HeadLayout layout = HeadLayout::kYolov8;
  int classes = 0;  ///< Zero if nothing tells.
  int extras = 0;   ///< A candidate's mask coefficients, keypoints' numbers, or angle.
  KeypointShape keypoints;
  std::vector<Port>
      candidates;  ///< One output, the four of EfficientNMS_TRT, or those of a final head, the boxes first.
  std::optional<Port> prototypes;
};

/// Such as "17x3" or "[17, 3]". One number means three for each. Throws kInvalidArgument.
KeypointShape parse_keypoint_shape(std::string_view text);

/// Whether the metadata says that this is one of Ultralytics' models and no classifier.
bool claims_to_detect(const std::map<std::string, std::string>& metadata);

/// `named_classes` is the number of names that the metadata or the user gave, or zero. Nothing is guessed: where the
/// shapes leave a doubt, it throws kUnsupported with the outputs and the flags that would settle it.
Head recognize_head(const std::vector<Port>& outputs, const Dim& batch,
                    const std::map<std::string, std::string>& metadata, const HeadChoices& choices, int named_classes);

}  // namespace tenon
