#include "pipeline/maps/map_head.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "pipeline/pictures/picture_math.h"

namespace tenon {
namespace {

double proportion_of(const Shape& shape, bool channels_last) {
  const size_t rows = channels_last || shape.size() == 3 ? 1 : 2;
  return static_cast<double>(shape[rows].typical()) / static_cast<double>(shape[rows + 1].typical());
}

Dim channels_of(const Port& map, bool channels_last) {
  return map.shape.size() == 3 ? Dim(1) : map.shape[channels_last ? 3 : 1];
}

const Port& pick_map(const Signature& signature, bool channels_last, const MapChoices& choices) {
  const std::vector<Port>& outputs = signature.outputs;
  const auto refuse = [&](std::string_view cause) {
    fail(ErrorCode::kUnsupported, "cannot take a map from this model's outputs, {}: {}.",
         join(outputs, " and ", [](const Port& port) { return quote(port.name) + " " + describe(port); }), cause);
  };
  const auto fits = [&](const Port& port) { return is_map(port, signature.inputs.front(), channels_last); };
  constexpr std::string_view kForm = "[batch, channels, height, width] in the input's proportions";
  if (!choices.output.empty()) {
    const auto named = std::ranges::find(outputs, choices.output, &Port::name);
    if (named == outputs.end()) refuse(format("none is named {}", quote(choices.output)));
    if (!fits(*named)) refuse(format("{} is not {}", quote(choices.output), kForm));
    return *named;
  }
  const auto first = std::ranges::find_if(outputs, fits);
  if (first == outputs.end()) refuse(format("none is {}. Use `tenon run` for other models", kForm));
  // Auxiliary heads follow the main one, and are like it.
  for (const Port& other : outputs) {
    const bool is_alike = fits(other) && other.dtype == first->dtype &&
                          channels_of(other, channels_last) == channels_of(*first, channels_last);
    if (other.shape.size() > 2 && !is_alike)
      refuse("they are of different kinds. Give --map NAME, or use `tenon detect` for the masks of objects");
  }
  return *first;
}

bool is_saved_as_probabilities(const Settings& settings, const std::string& output) {
  const auto saved = settings.find(std::string(kProbabilitiesTopic));
  return saved != settings.end() && std::ranges::count(load_labels(saved->second), output) > 0;
}

}  // namespace

bool is_map(const Port& output, const Port& input, bool channels_last) {
  const Shape& shape = output.shape;
  const DType type = output.dtype;
  const bool has_type = type == DType::kF32 || type == DType::kF16 || type == DType::kBF16 || type == DType::kI64 ||
                        type == DType::kI32 || type == DType::kU8 || type == DType::kBool;
  if (!has_type || (shape.size() != 3 && shape.size() != 4) || shape[0] != input.shape[0] ||
      !channels_of(output, channels_last).is_constant() || product(shape).typical() < 1) {
    return false;
  }
  // Strides round the sides of a small map.
  constexpr double kMostStretch = 1.3;
  const double stretch = proportion_of(shape, channels_last) / proportion_of(input.shape, channels_last);
  const size_t rows = channels_last || shape.size() == 3 ? 1 : 2;
  return stretch < kMostStretch && 1 / stretch < kMostStretch && shape[rows].typical() * shape[rows + 1].typical() > 1;
}

MapHead recognize_map(const Executor& executor, bool channels_last, ImageSize input, const MapChoices& choices) {
  const Port& port = pick_map(executor.signature(), channels_last, choices);
  const int64_t channels = channels_of(port, channels_last).constant();
  const bool has_scores = is_float(port.dtype), is_depth = choices.kind == MapKind::kDepth;
  if (channels >= pictures::kNoClass || (channels > 1 && (is_depth || !has_scores)) || (is_depth && !has_scores)) {
    fail(ErrorCode::kUnsupported, "the output {} is {}, where {}.", quote(port.name), describe(port),
         is_depth ? "a depth has one channel of floats. Use `tenon segment` for classes"
                  : "classes are one channel of integers, or up to 65,534 channels of scores");
  }
  MapHead head = {choices.kind, port.name, channels_last, static_cast<int>(channels)};
  head.input = input;
  if (is_depth) return head;
  head.classes = has_scores ? std::max(head.channels, 2) : choices.named_classes;
  if (choices.named_classes > 0 && choices.named_classes != head.classes) {
    fail(
        ErrorCode::kInvalidArgument,
        "there are {} labels, but the output {} has {} classes. Give --labels a file with one name for each class, the "
        "background too.",
        choices.named_classes, quote(port.name), head.classes);
  }
  head.limit = choices.gives_logits.value_or(!is_saved_as_probabilities(executor.settings(), port.name)) ? 0 : 0.5F;
  return head;
}

}  // namespace tenon
