#include "perception/classify.h"

#include <algorithm>
#include <cmath>

#include "compiler/build_options.h"
#include "io/text.h"
#include "perception/score_range.h"

namespace tenon {
namespace {

struct Classifier {
  ImageInput input;
  std::string output;
  int64_t classes = 0;
};

/// The size of a row of [batch, classes], with any number of axes of size 1; a batch of 1 may be left out.
std::optional<int64_t> classes_of(const Port& output, const Dim& batch) {
  std::span<const Dim> row = output.shape;
  if (!row.empty() && row.front() == batch) {
    row = row.subspan(1);
  } else if (batch != 1) {
    return std::nullopt;
  }
  const Dim classes = product(row);
  const auto long_axes = std::ranges::count_if(row, [](const Dim& size) { return size != 1; });
  if (!is_float(output.dtype) || long_axes != 1 || !classes.is_constant() || classes == 0) return std::nullopt;
  return classes.constant();
}

std::optional<Classifier> find_classifier(const Signature& signature) {
  const std::optional<ImageInput> input = ImageInput::of(signature);
  if (!input) return std::nullopt;
  for (const Port& output : signature.outputs) {
    if (const auto classes = classes_of(output, input->batch())) return Classifier{*input, output.name, *classes};
  }
  return std::nullopt;
}

Classifier require_classifier(const Signature& signature) {
  if (const std::optional<Classifier> classifier = find_classifier(signature)) return *classifier;
  const auto list = [](const std::vector<Port>& ports) {
    return join(ports, ", ", [](const Port& port) { return quote(port.name) + " " + describe(port); });
  };
  fail(
      ErrorCode::kInvalidArgument,
      "this is not an image classifier: it takes {} and gives {}. A classifier has one input, NCHW or NHWC with 1 or 3 "
      "channels, and an output of [batch, classes] floats. Use `tenon run` for other models.",
      list(signature.inputs), list(signature.outputs));
}

ClassifierSettings settle(const ImageChoices& choices, const Classifier& classifier) {
  if (choices.labels && std::ssize(*choices.labels) != classifier.classes) {
    fail(
        ErrorCode::kInvalidArgument,
        "there are {} labels, but the output {} has {} classes. Give --labels a file with one name for each class, and "
        "no heading.",
        choices.labels->size(), quote(classifier.output), classifier.classes);
  }
  return {resolve(choices, classifier.input), choices.labels.value_or(std::vector<std::string>()),
          choices.softmax.value()};
}

/// What Ultralytics' classify_transforms does, where the metadata is its exporter's. YOLOv5's exporter names no task,
/// and its classifiers do take ImageNet's figures.
ImageChoices ultralytics_choices(const std::map<std::string, std::string>& metadata, const ImageChoices& chosen,
                                 const ImageInput& input) {
  const auto task = metadata.find("task");
  if (task == metadata.end() || lower_case(trim(task->second)) != "classify") return {};
  const ImageSize size = chosen.crop.value_or(input.typical_size());
  ImageChoices choices = {.resize = Resize{size, size.height == size.width},
                          .interpolation = Interpolation::kBilinear,
                          .mean = std::vector{0.0},
                          .deviation = std::vector{1.0}};
  if (input.channels() == 3) choices.channel_order = ChannelOrder::kRgb;
  if (is_float(input.port.dtype)) choices.scale = 1.0 / 255;
  return choices;
}

/// For an engine that has neither its graph nor the decision. Logits that stay from 0 to 1 for a dark, a bright and a
/// noisy image are all but unknown.
bool runs_to_probabilities(Executor& executor, const Classifier& classifier) {
  const Port& port = classifier.input.port;
  const std::vector<int64_t> shape = typical(port.shape);
  const auto plain = [&](double level) {
    Tensor image = Tensor::uninitialized(DType::kF64, shape);
    std::ranges::fill(image.elements<double>(), level);
    return convert(image, port.dtype);
  };
  const bool is_bytes = port.dtype == DType::kU8;
  return std::ranges::all_of(
      std::array{plain(is_bytes ? 0 : -2), plain(is_bytes ? 255 : 2), random_tensor(port.dtype, shape, 1)},
      [&](const Tensor& image) {
        const std::vector<double> scores = to_doubles(executor.run({{port.name, image}}).at(classifier.output));
        return std::ranges::none_of(scores, [](double score) { return score < 0 || score > 1.01; });
      });
}

}  // namespace

bool is_classifier(const Signature& signature) { return find_classifier(signature).has_value(); }

ClassifierSettings add_classifier_stage(Graphs& graphs, const ImageOptions& options,
                                        const std::function<void(std::string_view)>& notice) {
  const Graph& network = graphs.programs.front().graph;
  const Classifier classifier = require_classifier(signature_of(network));
  ImageChoices choices = gather_choices(options, graphs.settings, classifier.input);
  if (!choices.softmax) {
    const ValueId scores = std::ranges::find(network.outputs, classifier.output, &NamedValue::name)->value;
    choices.softmax = !gives_probabilities(network, scores);
  }
  ImageChoices described = choices_from_metadata(graphs.metadata, choices, notice,
                                                 graphs.settings.contains(std::string(kPreprocessingTopic)));
  if (!choices.labels && described.labels && std::ssize(*described.labels) != classifier.classes) {
    if (notice)
      notice(format("not using the {} labels of the model's metadata, since it has {} classes",
                    described.labels->size(), classifier.classes));
    described.labels.reset();
  }
  choices.fill_from(described);
  choices.fill_from(ultralytics_choices(graphs.metadata, choices, classifier.input));
  ClassifierSettings settings = settle(choices, classifier);
  add_preprocess_stage(graphs, classifier.input, settings.preprocessing, settings.labels);
  graphs.settings[std::string(kSoftmaxTopic)] = settings.softmax ? "on" : "off";
  return settings;
}

ClassifierSettings classifier_settings(const ModelFile& file, Executor& executor, const ImageOptions& options) {
  const Classifier classifier = require_classifier(executor.signature());
  ClassifierSettings settings;
  // Engines of release 0.1 lack what the graph and Ultralytics' metadata now decide.
  if (!executor.settings().contains(std::string(kSoftmaxTopic)) && file.engine && file.engine->has_source()) {
    Graphs graphs = import_graphs(file, {.options = saved_build_options(*file.engine)});
    settings = add_classifier_stage(graphs, options, nullptr);
  } else {
    ImageChoices choices = gather_choices(options, executor.settings(), classifier.input);
    if (!choices.softmax) choices.softmax = !runs_to_probabilities(executor, classifier);
    settings = settle(choices, classifier);
  }
  check_preprocess_stage(executor.settings(), settings.preprocessing);
  return settings;
}

std::vector<Prediction> top_classes(std::span<const double> scores, int64_t count, bool softmax) {
  if (scores.empty() || std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) return {};
  const double largest = std::ranges::max(scores);
  if (std::isinf(largest)) return {};
  std::vector<Prediction> top(scores.size());
  for (int64_t index = 0; index < std::ssize(scores); ++index) top[index] = {index, scores[index]};
  const auto end = top.begin() + std::min(count, std::ssize(top));
  std::partial_sort(top.begin(), end, top.end(), [](const Prediction& a, const Prediction& b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
  });
  top.erase(end, top.end());
  if (!softmax) return top;
  double total = 0;
  for (const double score : scores) total += std::exp(score - largest);
  for (Prediction& prediction : top) prediction.score = std::exp(prediction.score - largest) / total;
  return top;
}

ScoresOutput scores_output(const Signature& signature) {
  const Classifier classifier = require_classifier(signature);
  return {classifier.output, classifier.classes};
}

}  // namespace tenon
