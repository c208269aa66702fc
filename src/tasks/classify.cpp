#include "tasks/classify.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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
  return {resolve(choices, classifier.input), choices.labels.value_or(std::vector<std::string>())};
}

bool are_probabilities(std::span<const double> scores) {
  // bfloat16 rounds each by up to 0.4 %.
  constexpr double kTolerance = 0.01;
  return std::ranges::min(scores) >= 0 && std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < kTolerance;
}

}  // namespace

bool is_classifier(const Signature& signature) { return find_classifier(signature).has_value(); }

ClassifierSettings add_classifier_stage(Graphs& graphs, const ImageOptions& options,
                                        const std::function<void(std::string_view)>& notice) {
  const Classifier classifier = require_classifier(signature_of(graphs.programs.front().graph));
  ImageChoices choices = gather_choices(options, graphs.settings, classifier.input);
  ClassifierSettings settings = settle(choices, classifier);
  try {
    choices.fill_from(choices_from_metadata(graphs.metadata));
    settings = settle(choices, classifier);
  } catch (const Error& error) {
    if (notice) notice(format("not using the model's metadata: {}", error.what()));
  }
  add_preprocess_stage(graphs, classifier.input, settings.preprocessing, settings.labels);
  return settings;
}

ClassifierSettings classifier_settings(const Executor& executor, const ImageOptions& options) {
  const Classifier classifier = require_classifier(executor.signature());
  ClassifierSettings settings = settle(gather_choices(options, executor.settings(), classifier.input), classifier);
  check_preprocess_stage(executor.settings(), settings.preprocessing);
  return settings;
}

std::vector<Prediction> top_classes(std::span<const double> scores, int64_t count) {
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
  if (are_probabilities(scores)) return top;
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
