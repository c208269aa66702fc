// Samples from images, through the program and the settings that a classifier or a detector would use.
#include <algorithm>

#include "onnx/model.h"
#include "perception/classify.h"
#include "perception/detection/stage.h"
#include "quantize/sample_kinds.h"

namespace tenon {
namespace {

/// Each input at its typical size, and with a batch of one unless the model fixes another.
ImportOptions for_one_image(ImportOptions options, const SourceModel& model) {
  for (const onnx::Declaration& input : onnx::declared_inputs(model)) {
    const auto found = options.shapes.find(input.name);
    if (found == options.shapes.end() || found->second.empty()) continue;
    std::vector<DimRange>& shape = found->second;
    if (!input.shape || input.shape->empty() || input.shape->front().size.value_or(1) == 1) shape.front() = {};
    for (DimRange& size : shape) size.min = size.max = size.typical;
  }
  return options;
}

bool classifies(const Signature& signature, const SampleOptions& options) {
  return !DetectorChoices{options.images, options.head}.says_detector() && is_classifier(signature);
}

/// As `classify` or `detect` would choose it, and for any other network from the same flags and metadata.
Preprocessing preprocessing_for(Graphs& graphs, const ImageInput& input, const SampleOptions& options) {
  const DetectorChoices detector = {options.images, options.head};
  if (classifies(signature_of(graphs.programs.front().graph), options))
    return add_classifier_stage(graphs, options.images, options.notice).preprocessing;
  if (add_stages_if_detector(graphs, detector, nullptr))
    return load_preprocessing(graphs.settings.at(std::string(kPreprocessingTopic)));
  ImageChoices choices = gather_choices(options.images, {}, input);
  choices.fill_from(choices_from_metadata(graphs.metadata, choices, options.notice));
  if (!choices.fit && claims_to_detect(graphs.metadata)) choices.fit = Fit::kLetterbox;
  return resolve(choices, input);
}

/// Repeats the images to fill the batch: blank ones would count as data.
TensorMap read_batch(const std::vector<std::string>& paths, const ImageInput& input,
                     const Preprocessing& preprocessing) {
  std::vector<Image> images;
  images.reserve(input.batch().min());
  for (const std::string& path : paths) images.push_back(read_image(path));
  for (size_t i = 0; std::ssize(images) < input.batch().min(); ++i) images.push_back(images[i]);
  return {{input.port.name, preprocess_on_cpu(images, input, preprocessing)}};
}

}  // namespace

Samples image_samples(const std::vector<std::string>& paths, const SourceModel& model, const SampleOptions& options) {
  Samples samples{.import = for_one_image(options.import, model)};
  Graphs graphs = import_graphs({.model = model}, {.options = {.import = samples.import}});
  const Signature signature = signature_of(graphs.programs.front().graph);
  const std::optional<ImageInput> input = ImageInput::of(signature);
  if (!input) {
    fail(ErrorCode::kInvalidArgument,
         "the samples are images, but the model takes {}. Give its inputs as .npz files, with an array for each.",
         join(signature.inputs, ", ", [](const Port& port) { return quote(port.name) + " " + describe(port); }));
  }
  samples.are_classified = classifies(signature, options);
  const Preprocessing preprocessing = preprocessing_for(graphs, *input, options);
  if (const std::string defaults = describe_defaults(preprocessing); !defaults.empty() && options.notice)
    options.notice(defaults);

  announce_spread(paths.size(), options);
  const std::vector<std::string> chosen = spread_of(paths, options.most);
  for (auto first = chosen.begin(); first != chosen.end();) {
    const auto last = first + std::min(input->batch().min(), chosen.end() - first);
    const std::string name = last - first == 1 ? quote(*first) : "the batch from " + quote(*first);
    samples.items.push_back(
        {name, [=, batch = std::vector(first, last)] { return read_batch(batch, *input, preprocessing); }});
    first = last;
  }
  return samples;
}

}  // namespace tenon
