#include "perception/whole_image.h"

#include <algorithm>

#include "perception/score_range.h"

namespace tenon {
namespace {

ImageInput image_input_of(const Signature& signature) {
  if (const std::optional<ImageInput> input = ImageInput::of(signature)) return *input;
  fail(
      ErrorCode::kUnsupported,
      "this model takes {}, where one for images has one input, NCHW or NHWC with 1 or 3 channels. Use `tenon run` for "
      "other models.",
      join(signature.inputs, ", ", [](const Port& port) { return quote(port.name) + " " + describe(port); }));
}

ImageSetup setup_from(const Executor& executor, const ImageChoices& choices, const ImageInput& input) {
  ImageSetup setup = {resolve(choices, input), choices.labels.value_or(std::vector<std::string>())};
  check_preprocess_stage(executor.settings(), setup.preprocessing);
  return setup;
}

}  // namespace

void choose_whole_image(ImageChoices& choices) {
  choices.resize = Resize{{1, 1}, false};
  choices.crop_fraction = 1;
}

bool gives_map(const Signature& signature) {
  const std::optional<ImageInput> input = ImageInput::of(signature);
  return input && std::ranges::any_of(signature.outputs, [&](const Port& output) {
           return is_map(output, input->port, input->channels_last);
         });
}

void add_whole_image_stage(Graphs& graphs, const ImageOptions& options,
                           const std::function<void(std::string_view)>& notice) {
  const Graph& network = graphs.programs.front().graph;
  const ImageInput input = image_input_of(signature_of(network));
  ImageChoices choices = gather_choices(options, graphs.settings, input);
  choices.fill_from(choices_from_metadata(graphs.metadata, choices, notice,
                                          graphs.settings.contains(std::string(kPreprocessingTopic))));
  if (!choices.resize || gives_map(signature_of(network))) choose_whole_image(choices);
  std::vector<std::string> probabilities;
  for (const NamedValue& output : network.outputs)
    if (is_float(network[output.value].dtype) && gives_probabilities(network, output.value))
      probabilities.push_back(output.name);
  graphs.settings[std::string(kProbabilitiesTopic)] = save_labels(probabilities);
  if (choices.softmax) graphs.settings[std::string(kSoftmaxTopic)] = *choices.softmax ? "on" : "off";
  add_preprocess_stage(graphs, input, resolve(choices, input), choices.labels.value_or(std::vector<std::string>()));
}

ImageSetup image_setup(const Executor& executor, const ImageOptions& options) {
  const ImageInput input = image_input_of(executor.signature());
  return setup_from(executor, gather_choices(options, executor.settings(), input), input);
}

ImageSetup map_setup(const Executor& executor, const ImageOptions& options, MapKind kind, const std::string& output) {
  const ImageInput input = image_input_of(executor.signature());
  ImageChoices choices = gather_choices(options, executor.settings(), input);
  choose_whole_image(choices);
  ImageSetup setup = setup_from(executor, choices, input);
  setup.head = recognize_map(executor, input.channels_last, setup.preprocessing.crop,
                             {kind, output, static_cast<int>(setup.labels.size()), choices.softmax});
  return setup;
}

}  // namespace tenon
