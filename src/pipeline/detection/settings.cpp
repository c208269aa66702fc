#include "pipeline/detection/settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"

namespace tenon {
namespace {

using nlohmann::json;

// Ultralytics' defaults.
constexpr float kDefaultConfidence = 0.25F;
constexpr float kDefaultIou = 0.7F;
constexpr int kDefaultDetections = 300;

[[noreturn]] void refuse_saved(std::string_view cause) {
  fail(ErrorCode::kInvalidFile, "the engine's detection settings cannot be read ({}). Build it again.",
       printable(cause));
}

int whole_number(const json& value, int least, int most) {
  if (!value.is_number_integer() || value < least || value > most) refuse_saved("a number is out of range");
  return value.get<int>();
}

template <class Enum>
Enum named(const json& value, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, value.get<std::string>());
  if (found == names.end()) refuse_saved("it has the unknown name " + dump_json(value));
  return static_cast<Enum>(found - names.begin());
}

float fraction(const json& value) {
  if (!value.is_number() || value < 0 || value > 1) refuse_saved("a threshold is out of range");
  return value.get<float>();
}

DetectOptions options_in(const json& saved) {
  DetectOptions options;
  if (saved.contains("confidence")) options.confidence = fraction(saved["confidence"]);
  if (saved.contains("iou")) options.iou = fraction(saved["iou"]);
  if (saved.contains("agnostic")) options.agnostic = saved["agnostic"].get<bool>();
  if (saved.contains("max_detections"))
    options.max_detections = whole_number(saved["max_detections"], 1, kMostDetections);
  if (saved.contains("wanted")) {
    options.classes.emplace();
    for (const json& index : saved["wanted"]) options.classes->push_back(whole_number(index, 0, kMostClasses));
  }
  return options;
}

}  // namespace

int DetectorSettings::class_slots() const {
  constexpr int kSlotsForUnknown = 8192;
  return classes > 0 ? classes : kSlotsForUnknown;
}

float DetectorSettings::confidence() const { return options.confidence.value_or(kDefaultConfidence); }

DetectOptions merged(DetectOptions chosen, const DetectOptions& weaker) {
  if (!chosen.confidence) chosen.confidence = weaker.confidence;
  if (!chosen.iou) chosen.iou = weaker.iou;
  if (!chosen.agnostic) chosen.agnostic = weaker.agnostic;
  if (!chosen.max_detections) chosen.max_detections = weaker.max_detections;
  if (!chosen.classes) chosen.classes = weaker.classes;
  return chosen;
}

TensorMap decode_inputs(const DetectorSettings& settings) {
  const DetectOptions& options = settings.options;
  const float confidence = settings.confidence(), iou = options.iou.value_or(kDefaultIou);
  const int most = options.max_detections.value_or(kDefaultDetections);
  if (!(confidence >= 0 && confidence <= 1 && iou >= 0 && iou <= 1))
    fail(ErrorCode::kInvalidArgument, "the confidence and the IoU are from 0 to 1, not {} and {}", confidence, iou);
  if (most < 1 || most > settings.places) {
    fail(ErrorCode::kInvalidArgument,
         "this engine gives from 1 to {} detections for a frame, not {}. For more, build it with --max-detections.",
         settings.places, most);
  }
  Tensor limits(DType::kF32, {4});
  std::ranges::copy(std::array{confidence, iou, static_cast<float>(most), options.agnostic == true ? 1.0F : 0.0F},
                    limits.elements<float>().begin());

  const std::vector<int> classes = options.classes.value_or(std::vector<int>());
  Tensor wanted(DType::kU8, {settings.class_slots()});
  std::ranges::fill(wanted.elements<uint8_t>(), classes.empty());
  for (const int index : classes) {
    if (index < 0 || index >= settings.class_slots())
      fail(ErrorCode::kInvalidArgument, "there is no class {}: they go from 0 to {}", index, wanted.count() - 1);
    wanted.elements<uint8_t>()[index] = 1;
  }
  return {{kLimitsInput, limits}, {kWantedInput, wanted}};
}

std::string save_detector(const DetectorSettings& settings) {
  json saved = {{"task", kTaskNames.at(static_cast<size_t>(settings.task))},
                {"layout", kLayoutNames.at(static_cast<size_t>(settings.layout))},
                {"classes", settings.classes},
                {"keypoints", {settings.keypoints.count, settings.keypoints.numbers}},
                {"input", {settings.input.height, settings.input.width}},
                {"places", settings.places}};
  const auto add = [&](const char* key, const auto& option) {
    if (option) saved[key] = *option;
  };
  add("confidence", settings.options.confidence);
  add("iou", settings.options.iou);
  add("agnostic", settings.options.agnostic);
  add("max_detections", settings.options.max_detections);
  add("wanted", settings.options.classes);
  return dump_json(saved);
}

DetectorSettings load_detector(std::string_view text) {
  const json saved = parse_json(text, "the engine's detection settings");
  try {
    const json &keypoints = saved.at("keypoints"), &input = saved.at("input");
    return {.task = named<DetectionTask>(saved.at("task"), kTaskNames),
            .layout = named<HeadLayout>(saved.at("layout"), kLayoutNames),
            .classes = whole_number(saved.at("classes"), 0, kMostClasses),
            .keypoints = {whole_number(keypoints.at(0), 0, kMostKeypoints), whole_number(keypoints.at(1), 2, 3)},
            .input = {whole_number(input.at(0), 1, kMaxPreprocessedSide),
                      whole_number(input.at(1), 1, kMaxPreprocessedSide)},
            .places = whole_number(saved.at("places"), 1, kMostDetections),
            .options = options_in(saved)};
  } catch (const json::exception& error) {
    refuse_saved(error.what());
  }
}

DetectorSettings saved_detector(const Settings& saved) {
  const auto found = saved.find(std::string(kDetectionTopic));
  if (found == saved.end()) {
    fail(ErrorCode::kInvalidArgument,
         "this engine has no box decoding. If it is a detector's, build it again with `tenon build`, giving --layout "
         "where the model has no metadata.");
  }
  return load_detector(found->second);
}

}  // namespace tenon
