// Losses, which models also use to score sequences.
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

/// The loss of log-probabilities [N, C, ...], with the labels and the classes' weights as inputs 1 and 2.
ValueId negative_log_likelihood(Lowering& n, ValueId scores) {
  const Shape shape = shape_of_rank(n, scores, 2), outer = joined({shape[0]}, sub_shape(shape, 2));
  const ValueId labels = n.input(1);
  const DType dtype = n.dtype(scores), wide = computed_type(dtype);
  const ValueId class_weights = n.has_input(2) ? n.input(2) : filled(n, wide, {shape[1]}, 1);
  require(n.shape(labels) == outer && n.shape(class_weights) == Shape{shape[1]},
          "the labels {} and the weights {} do not fit the scores {}", to_string(n.shape(labels)),
          to_string(n.shape(class_weights)), to_string(shape));

  const Expr label = cast(Expr::input(0, n.dtype(labels)), DType::kI64);
  const std::optional<int64_t> ignored = n.attribute<int64_t>("ignore_index");
  const auto unless_ignored = [&](const Expr& x) {
    return ignored ? select(equal(label, Expr::integer(*ignored)), x.like(0), x) : x;
  };
  const Expr place = checked_index(unless_ignored(label), shape[1]);
  const ValueId weights = n.map({labels, class_weights}, wide, outer, unless_ignored(Expr::fetch(1, wide, {place})));
  std::vector<Expr> position = indices(0, outer.size());
  position.insert(position.begin() + 1, place);
  const ValueId losses = n.map({labels, scores, weights}, wide, outer,
                               unless_ignored(-Expr::fetch(1, dtype, position) * Expr::input(2, wide)));

  const std::string reduction = n.choice("reduction", {"mean", "sum", "none"});
  const auto total = [&](ValueId x) { return n.reshape(n.reduce(x, Reduction::kSum, axis_range(0, n.rank(x))), {}); };
  if (reduction == "none") return n.cast(losses, dtype);
  return n.cast(reduction == "sum" ? total(losses) : combine(n, ScalarOp::kDivide, total(losses), total(weights)),
                dtype);
}

void lower_negative_log_likelihood(Lowering& n) { n.set_output(negative_log_likelihood(n, n.input(0))); }

void lower_softmax_cross_entropy(Lowering& n) {
  const DType dtype = n.dtype(n.input(0));
  const ValueId log_probabilities = log_softmax(n, widen(n, n.input(0)), 1);
  n.set_output(n.cast(negative_log_likelihood(n, log_probabilities), dtype));
  n.set_output(1, n.cast(log_probabilities, dtype));
}

}  // namespace

Operators loss_operators() {
  static constexpr Operator kRows[] = {
      {"NegativeLogLikelihoodLoss", 12, lower_negative_log_likelihood},
      {"SoftmaxCrossEntropyLoss", 12, lower_softmax_cross_entropy},
  };
  return kRows;
}

}  // namespace tenon::onnx
