#include "detect_options.h"

#include <algorithm>

#include "io/text.h"
#include "options.h"

namespace tenon::cli {

std::vector<Option> detector_options() {
  return in_group(
      "Detection",
      {{"--conf", "SCORE", "What a detection's score must exceed (default: 0.25)"},
       {"--iou", "SHARE", "A box that overlaps a better one by more is dropped (default: 0.7)"},
       {"--nms", "SCOPE", "Which boxes drop one another: class (default) or agnostic"},
       {"--classes", "LIST", "Report only these, by name or number, such as person,car", true},
       {"--max-detections", "N", "The most for one image (default: 300)"},
       {"--layout", "LAYOUT", "Where no metadata says: yolov8, yolov5, end2end, efficient-nms, detr, rt-detr or boxes"},
       {"--task", "TASK", "Likewise: detect, segment, pose or obb"},
       {"--keypoints", "SHAPE", "Likewise, for a pose: the keypoints and the numbers of each, such as 17x3"}});
}

DetectorChoices detector_choices(const Arguments& arguments) {
  constexpr std::array<std::string_view, 2> kScopes = {"class", "agnostic"};
  DetectorChoices choices = {.head = {choice_from<DetectionTask>(arguments, "--task", kTaskNames),
                                      choice_from<HeadLayout>(arguments, "--layout", kLayoutNames)},
                             .options = {fraction_from(arguments, "--conf"), fraction_from(arguments, "--iou"),
                                         choice_from<bool>(arguments, "--nms", kScopes)}};
  if (arguments.has("--max-detections"))
    choices.options.max_detections = count_from(arguments, "--max-detections", 0, kMostDetections);
  for (const std::string& list : arguments.all("--classes")) {
    for (const std::string_view name : split(list, ",")) {
      if (name.empty()) wrong_usage("--classes takes names or numbers, such as person,car, not {}", quote(list));
      choices.classes.emplace_back(name);
    }
  }
  if (const std::optional<std::string> text = arguments.get("--keypoints"))
    choices.head.keypoints = parse_option("--keypoints", [&] { return parse_keypoint_shape(*text); });
  return choices;
}

}  // namespace tenon::cli
