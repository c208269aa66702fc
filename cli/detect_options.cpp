#include "detect_options.h"

#include <algorithm>

#include "options.h"
#include "pipeline/text.h"

namespace tenon::cli {
namespace {

template <class Enum>
std::optional<Enum> name_from(const Arguments& arguments, const std::string& name,
                              std::span<const std::string_view> names) {
  const std::optional<std::string> text = arguments.get(name);
  if (!text) return std::nullopt;
  const auto found = std::ranges::find(names, lower_case(*text));
  if (found == names.end()) wrong_usage("{} is one of {}, not {}", name, join(names, ", "), quote(*text));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::optional<float> fraction_from(const Arguments& arguments, const std::string& name) {
  const std::optional<std::string> text = arguments.get(name);
  if (!text) return std::nullopt;
  const std::optional<double> value = parse_number(*text);
  if (!value || *value < 0 || *value > 1) wrong_usage("{} is a number from 0 to 1, not {}", name, quote(*text));
  return static_cast<float>(*value);
}

std::vector<Option> detector_options() {
  return in_group(
      "Detection",
      {{"--conf", "SCORE", "What a detection's score must exceed (default: 0.25)"},
       {"--iou", "SHARE", "A box that overlaps a better one by more is dropped (default: 0.7)"},
       {"--nms", "SCOPE", "Which boxes drop one another: class (default) or agnostic"},
       {"--classes", "LIST", "Report only these, by name or number, such as person,car", true},
       {"--max-detections", "N", "The most for one image (default: 300)"},
       {"--layout", "LAYOUT", "Where no metadata says: yolov8, yolov5, end2end or efficient-nms"},
       {"--task", "TASK", "Likewise: detect, segment, pose or obb"},
       {"--keypoints", "SHAPE", "Likewise, for a pose: the keypoints and the numbers of each, such as 17x3"}});
}

DetectorChoices detector_choices(const Arguments& arguments) {
  constexpr std::array<std::string_view, 2> kScopes = {"class", "agnostic"};
  DetectorChoices choices = {.head = {name_from<DetectionTask>(arguments, "--task", kTaskNames),
                                      name_from<HeadLayout>(arguments, "--layout", kLayoutNames)},
                             .options = {fraction_from(arguments, "--conf"), fraction_from(arguments, "--iou"),
                                         name_from<bool>(arguments, "--nms", kScopes)}};
  if (arguments.has("--max-detections"))
    choices.options.max_detections = count_from(arguments, "--max-detections", 0, kMostDetections);
  for (const std::string& list : arguments.all("--classes")) {
    for (const std::string_view name : split(list, ",")) {
      if (name.empty()) wrong_usage("--classes takes names or numbers, such as person,car, not {}", quote(list));
      choices.classes.emplace_back(name);
    }
  }
  if (const std::optional<std::string> text = arguments.get("--keypoints")) {
    try {
      choices.head.keypoints = parse_keypoint_shape(*text);
    } catch (const Error& error) {
      wrong_usage("--keypoints: {}", error.what());
    }
  }
  return choices;
}

}  // namespace tenon::cli
