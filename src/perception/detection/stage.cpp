#include "perception/detection/stage.h"

#include <algorithm>

#include "io/text.h"
#include "perception/detection/decode_graph.h"
#include "perception/detection/final_heads.h"
#include "perception/detection/side_inputs.h"
#include "perception/image_config.h"
#include "perception/whole_image.h"

namespace tenon {
namespace {

using Notice = std::function<void(std::string_view)>;

ImageInput require_images(const Signature& signature) {
  if (const std::optional<ImageInput> input = ImageInput::of(signature)) return *input;
  fail(ErrorCode::kUnsupported,
       "this is not a detector: it takes {}, where a detector has one input, NCHW or NHWC with 1 or 3 channels. Use "
       "`tenon run` for other models.",
       join(signature.inputs, ", ", [](const Port& port) { return quote(port.name) + " " + describe(port); }));
}

int class_named(std::string_view name, const std::vector<std::string>& labels) {
  auto found = std::ranges::find(labels, name);
  if (found == labels.end()) found = std::ranges::find(labels, lower_case(name), lower_case);
  // Names that are numbers, such as those of digits, may be in any order.
  if (found != labels.end()) return static_cast<int>(found - labels.begin());
  if (const auto number = parse_integer(name); number && *number >= 0 && *number < kMostClasses)
    return static_cast<int>(*number);
  constexpr size_t kShown = 8;
  fail(ErrorCode::kInvalidArgument, "there is no class named {}. {}", quote(name),
       labels.empty()
           ? "The model has no names: give numbers, or --labels FILE."
           : format("The model has {}{}.", join(std::span(labels).first(std::min(kShown, labels.size())), ", ", quote),
                    labels.size() > kShown ? format(" and {} more", labels.size() - kShown) : ""));
}

/// Completes `settings`, which describes the head and has the options that were saved.
DetectorSetup settle(ImageChoices image, const ImageInput& input, DetectorSettings settings,
                     const DetectorChoices& choices) {
  if (choices.image.flags.softmax)
    fail(ErrorCode::kInvalidArgument, "--softmax is for classifiers, and this is a detector. Leave it out.");
  if (!image.fit) image.fit = Fit::kLetterbox;
  if (has_final_head(settings.layout)) choose_whole_image(image);
  DetectorSetup setup = {resolve(image, input), image.labels.value_or(std::vector<std::string>()), std::move(settings)};
  if (setup.settings.classes > 0 && image.labels && std::ssize(setup.labels) != setup.settings.classes) {
    fail(ErrorCode::kInvalidArgument,
         "there are {} labels, but the model has {} classes. Give --labels a file with one name for each class, and no "
         "heading.",
         setup.labels.size(), setup.settings.classes);
  }
  DetectOptions options = choices.options;
  if (!choices.classes.empty()) options.classes.emplace();
  for (const std::string& name : choices.classes) options.classes->push_back(class_named(name, setup.labels));
  setup.settings.options = merged(std::move(options), setup.settings.options);
  setup.settings.input = setup.preprocessing.crop;
  decode_inputs(setup.settings);  // For its checks.
  return setup;
}

HeadChoices choices_of(const DetectorSettings& saved) {
  return {saved.task, saved.layout, saved.keypoints.count > 0 ? std::optional(saved.keypoints) : std::nullopt};
}

/// Gives each output the sizes that it has for an input of the size `crop`.
void fix_sizes(Head& head, const Signature& signature, const ImageInput& input, ImageSize crop) {
  std::vector<int64_t> shape = typical(input.port.shape);
  shape[input.channels_last ? 1 : 2] = crop.height, shape[input.channels_last ? 2 : 3] = crop.width;
  const std::vector<int64_t> symbol_values = bind_symbols(signature, std::span(&shape, 1));
  const auto fix = [&](Port& port) {
    for (Dim& size : std::span(port.shape).subspan(1)) {
      size = size.evaluate(symbol_values);
      if (size.constant() > 0) continue;
      fail(ErrorCode::kUnsupported, "the output {} is empty or has a size that depends on the data. {}",
           quote(port.name), "Export the model without its own box decoding.");
    }
  };
  std::ranges::for_each(head.candidates, fix);
  if (head.prototypes) fix(*head.prototypes);
}

/// What is known of a network before anything is added to it.
struct Survey {
  Signature signature;
  ImageInput input;
  ImageChoices image;
  DetectOptions saved_options;
  Head head;
};

Survey survey(const Graphs& graphs, const DetectorChoices& choices, const Notice& notice) {
  Survey found = {signature_of(graphs.programs.front().graph)};
  found.input = require_images(found.signature);
  found.image = gather_choices(choices.image, graphs.settings, found.input);
  const ImageChoices described = choices_from_metadata(graphs.metadata, found.image, notice,
                                                       graphs.settings.contains(std::string(kPreprocessingTopic)));
  found.image.fill_from(described);
  HeadChoices head = choices.head;
  if (graphs.settings.contains(std::string(kDetectionTopic))) {
    const DetectorSettings saved = saved_detector(graphs.settings);
    found.saved_options = saved.options;
    if (head == HeadChoices()) head = choices_of(saved);
  }
  if (!head.layout && found.image.family && !names_final_boxes(found.signature.outputs))
    head.layout = layout_of_family(*found.image.family);
  const auto& names = described.labels ? described.labels : found.image.labels;
  found.head = recognize_head(found.signature.outputs, found.input.batch(), graphs.metadata, head,
                              names ? static_cast<int>(std::min<size_t>(names->size(), kMostClasses)) : 0);
  return found;
}

/// Whether a configuration file is that of a DETR.
bool names_family(const DetectorChoices& choices) {
  return std::ranges::any_of(choices.image.configs, [](const ImageConfigFile& file) {
    return layout_of_family(parse_image_config(file.text, quote(file.path), {}).family.value_or("")).has_value();
  });
}

/// What the models of a final head were trained with, unless they say otherwise.
ImageChoices usual_choices(const Survey& found, bool takes_sizes) {
  const Head& head = found.head;
  if (head.layout == HeadLayout::kBoxes && !takes_sizes) return {};
  const std::string family = found.image.family.value_or("");
  // RF-DETR's own exporter gives its boxes this name.
  const bool is_rf_detr =
      family == "rfdetr" || (head.layout == HeadLayout::kRtDetr && head.candidates[0].name == "dets");
  const bool is_plain = !is_rf_detr && head.layout != HeadLayout::kDetr &&
                        (family.empty() || family.starts_with("rtdetr") || family == "dfine");
  ImageChoices usual = {.fit = Fit::kCrop};
  if (is_plain) usual.mean = std::vector{0.0}, usual.deviation = std::vector{1.0};
  // Ultralytics, whose model has one output, resizes with OpenCV.
  const bool is_bilinear = found.image.interpolation.value_or(Interpolation::kBilinear) == Interpolation::kBilinear;
  if ((is_rf_detr || head.candidates.size() == 1) && is_bilinear) usual.antialias = false;
  return usual;
}

DetectorSetup add_stages(Graphs& graphs, const DetectorChoices& choices, const Notice& notice) {
  const bool takes_sizes = settle_side_inputs(graphs.programs.front().graph);
  Survey found = survey(graphs, choices, notice);
  Head& head = found.head;
  const bool is_unsaid =
      has_final_head(head.layout) && !found.image.mean && !graphs.settings.contains(std::string(kDetectionTopic));
  if (has_final_head(head.layout)) found.image.fill_from(usual_choices(found, takes_sizes));
  const int most = merged(choices.options, found.saved_options).max_detections.value_or(0);
  DetectorSetup setup = settle(found.image, found.input,
                               {.task = head.task,
                                .layout = head.layout,
                                .classes = head.classes,
                                .keypoints = head.keypoints,
                                .places = std::clamp(most, kLeastPlaces, kMostDetections),
                                .options = found.saved_options},
                               choices);
  if (is_unsaid && notice) {
    Preprocessing told = setup.preprocessing;
    told.defaults = {"fit", "scale", "mean", "std"};
    notice(describe_defaults(told));
  }
  if (head.layout != HeadLayout::kBoxes) fix_sizes(head, found.signature, found.input, setup.preprocessing.crop);
  add_preprocess_stage(graphs, found.input, setup.preprocessing, setup.labels);
  graphs.programs.push_back({std::string(kDecodeProgram), decode_graph(head, setup.settings, found.input.batch())});
  graphs.settings[std::string(kDetectionTopic)] = save_detector(setup.settings);
  return setup;
}

}  // namespace

DetectorSetup add_detector_stages(Graphs& graphs, const DetectorChoices& choices, const Notice& notice) {
  return add_stages(graphs, choices, notice);
}

bool add_stages_if_detector(Graphs& graphs, const DetectorChoices& choices, const Notice& notice) {
  if (!choices.says_detector() && !graphs.settings.contains(std::string(kDetectionTopic)) && !names_family(choices)) {
    try {
      survey(graphs, choices, nullptr);
    } catch (const Error& error) {
      if (notice && claims_to_detect(graphs.metadata))
        notice(format("the engine will not serve `tenon detect`: {}", error.what()));
      return false;
    }
  }
  add_detector_stages(graphs, choices, notice);
  return true;
}

DetectorSetup detector_setup(const Executor& executor, const DetectorChoices& choices) {
  const DetectorSettings saved = saved_detector(executor.settings());
  const HeadChoices built = choices_of(saved), &given = choices.head;
  if ((given.task && given.task != built.task) || (given.layout && given.layout != built.layout) ||
      (given.keypoints && given.keypoints != built.keypoints)) {
    fail(ErrorCode::kInvalidArgument, "this engine decodes with --layout {} --task {}. Build it again to change that.",
         kLayoutNames.at(static_cast<size_t>(saved.layout)), kTaskNames.at(static_cast<size_t>(saved.task)));
  }
  const ImageInput input = require_images(executor.signature());
  DetectorSetup setup = settle(gather_choices(choices.image, executor.settings(), input), input, saved, choices);
  check_preprocess_stage(executor.settings(), setup.preprocessing);
  return setup;
}

}  // namespace tenon
