#include "perception/detection/final_heads.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

using Words = std::initializer_list<std::string_view>;

/// The one output that `fits`, or of several the one whose name has any of `words`.
template <class Fits>
std::optional<Port> only_output(std::vector<Port> outputs, const Fits& fits, Words words) {
  std::erase_if(outputs, std::not_fn(fits));
  if (outputs.size() > 1) {
    std::erase_if(outputs, [&](const Port& port) {
      const std::string name = lower_case(port.name);
      return std::ranges::none_of(words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
    });
  }
  return outputs.size() == 1 ? std::optional(outputs.front()) : std::nullopt;
}

/// Ultralytics gives one table: the centre and the size, then a score and a class, or before 8.4 each class's score.
std::optional<Head> ultralytics_rt_detr(const Port& table, int named_classes, std::string& cause) {
  const int64_t scores = table.shape[2].constant() - 4;
  cause = scores == 2 && named_classes == 2
              ? "with two classes, nothing tells two scores from a score and a class. Export the logits and boxes apart"
              : "an RT-DETR's one output is [batch, queries, 6] or [batch, queries, 4 + classes]";
  if (scores < 1 || scores > kMostClasses || (scores == 2 && named_classes == 2)) return std::nullopt;
  return Head{.layout = HeadLayout::kRtDetr,
              .classes = scores == 2 ? named_classes : static_cast<int>(scores),
              .candidates = {table}};
}

std::optional<Head> query_head(HeadLayout layout, const std::vector<Port>& outputs, const Dim& batch, int named_classes,
                               std::string& cause) {
  const auto is_table = [&](const Port& port) {
    return is_float(port.dtype) && port.shape.size() == 3 && port.shape[0] == batch && port.shape[2].is_constant();
  };
  if (layout == HeadLayout::kRtDetr && outputs.size() == 1 && is_table(outputs[0]))
    return ultralytics_rt_detr(outputs[0], named_classes, cause);
  cause =
      "a DETR has boxes [batch, queries, 4] and logits [batch, queries, classes], whose names tell them from "
      "other outputs of their shapes";
  const std::optional<Port> boxes =
      only_output(outputs, [&](const Port& port) { return is_table(port) && port.shape[2] == 4; }, {"box", "dets"});
  if (!boxes) return std::nullopt;
  const std::optional<Port> logits = only_output(
      outputs,
      [&](const Port& port) { return is_table(port) && port.shape[1] == boxes->shape[1] && port.name != boxes->name; },
      {"logit"});
  const int64_t classes = logits ? logits->shape[2].constant() - (layout == HeadLayout::kDetr ? 1 : 0) : 0;
  if (classes < 1 || classes > kMostClasses) return std::nullopt;
  return Head{.layout = layout, .classes = static_cast<int>(classes), .candidates = {*boxes, *logits}};
}

std::optional<Head> boxes_head(const std::vector<Port>& outputs, const Dim& batch, int named_classes,
                               std::string& cause) {
  cause =
      "final boxes are [batch, boxes, 4] with scores and labels [batch, boxes], or [batch, boxes, 5] with labels. "
      "The batch may be left out if it is 1";
  const auto is_boxes = [&](const Port& port) {
    const Shape& shape = port.shape;
    const bool has_batch = (shape.size() == 3 && shape[0] == batch) || (shape.size() == 2 && batch.max() == 1);
    return is_float(port.dtype) && has_batch && (shape.back() == 4 || shape.back() == 5);
  };
  const std::optional<Port> boxes = only_output(outputs, is_boxes, {"box", "dets"});
  if (!boxes) return std::nullopt;
  // Sizes that come from data may be equal and yet have symbols of their own.
  const auto is_list = [&](const Port& port) {
    if (port.shape.size() + 1 != boxes->shape.size() || (port.shape.size() == 2 && port.shape[0] != batch))
      return false;
    const Dim& count = boxes->shape[port.shape.size() - 1];
    return port.shape.back() == count || (!count.is_constant() && !port.shape.back().is_constant());
  };
  std::optional<Port> labels = only_output(
      outputs, [&](const Port& port) { return is_list(port) && is_integer(port.dtype); }, {"label", "class"});
  if (!labels) labels = only_output(outputs, is_list, {"label", "class"});
  if (!labels) return std::nullopt;
  Head head = {.layout = HeadLayout::kBoxes, .classes = named_classes, .candidates = {*boxes, *labels}};
  if (boxes->shape.back() == 5) return head;
  const std::optional<Port> scores = only_output(
      outputs, [&](const Port& port) { return is_list(port) && is_float(port.dtype) && port.name != labels->name; },
      {"score"});
  if (!scores) return std::nullopt;
  head.candidates.push_back(*scores);
  return head;
}

}  // namespace

std::optional<HeadLayout> layout_of_family(std::string_view family) {
  const auto is_among = [&](Words families) { return std::ranges::find(families, family) != families.end(); };
  if (is_among({"detr", "yolos", "tabletransformer"})) return HeadLayout::kDetr;
  if (is_among({"rtdetr", "rtdetrv2", "dfine", "deimv2", "rfdetr", "lwdetr", "deformabledetr", "conditionaldetr",
                "dabdetr"}))
    return HeadLayout::kRtDetr;
  return std::nullopt;
}

bool names_final_boxes(const std::vector<Port>& outputs) {
  const auto named = [&](std::string_view name) {
    const auto found = std::ranges::find(outputs, name, &Port::name);
    return found == outputs.end() || found->shape.empty() ? nullptr : &*found;
  };
  if (named("labels") == nullptr || !is_integer(named("labels")->dtype)) return false;
  return (named("dets") != nullptr && named("dets")->shape.back() == 5) ||
         (named("boxes") != nullptr && named("boxes")->shape.back() == 4 && named("scores") != nullptr);
}

std::optional<Head> final_head(HeadLayout layout, const std::vector<Port>& outputs, const Dim& batch, int named_classes,
                               std::string& cause) {
  return layout == HeadLayout::kBoxes ? boxes_head(outputs, batch, named_classes, cause)
                                      : query_head(layout, outputs, batch, named_classes, cause);
}

}  // namespace tenon
