// Shows of each value that every sample has a part of it, which is what a run of that sample alone would give.
#include "onnx/batch_check.h"

#include <algorithm>

#include "base/size_faults.h"
#include "ir/host_steps.h"

namespace tenon::onnx {
namespace {

/// An axis of size outer * batch * inner, whose position i belongs to the sample (i / inner) % batch. Attention folds
/// heads or windows into the batch in this way, and a Gemm its rows.
struct SampleAxis {
  int axis = 0;
  Dim inner = 1;

  bool operator==(const SampleAxis&) const = default;
};

/// An element is its *own* value, which the sample alone would give, plus the sample's number times `shift`. That is
/// how exporters index a flattened mask.
struct Dependence {
  struct Bounds {
    Dim least, most;
  };
  std::optional<Dim> shift = 0;  ///< Nothing if the batch affects it in another way.
  std::optional<Bounds> own;     ///< Only of integers that are never negative.

  bool is_plain() const { return shift == Dim(0); }
  std::optional<Dim> exact() const {
    return is_plain() && own && own->least == own->most ? std::optional(own->least) : std::nullopt;
  }
  /// Whether it is a position within its own sample's run of `inner`.
  bool stays_within(const Dim& inner) const { return shift == inner && own && (inner - own->most).min() > 0; }
};

const Dependence kMixed = {.shift = std::nullopt};

/// Forgets large bounds, whose products could overflow.
Dependence bounded(const Dim& shift, const Dim& least, const Dim& most) {
  if (least.min() >= 0 && most.max() <= INT32_MAX && shift.max() <= INT32_MAX) return {shift, {{least, most}}};
  return shift == 0 ? Dependence() : kMixed;
}

Dependence of_constant(const Tensor& tensor) {
  if (tensor.dtype() != DType::kI64 || tensor.count() == 0) return {};
  const auto [least, most] = std::ranges::minmax(tensor.elements<int64_t>());
  return bounded(0, least, most);
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Dim quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

class SampleProof {
 public:
  SampleProof(const Graph& graph, Dim batch)
      : graph_(graph), batch_(std::move(batch)), axes_(graph.values.size()), dependences_(graph.values.size()) {
    for (size_t id = 0; id < graph.values.size(); ++id)
      if (graph.values[id].constant) dependences_[id] = of_constant(*graph.values[id].constant);
    for (const NamedValue& input : graph.inputs) axes_[input.value] = first_sample_axis(graph[input.value].shape);
  }

  /// Takes the nodes in their order.
  bool extends_to(const tenon::Node& node) {
    if (is_host_step(node)) return false;
    const ValueId y = node.output();
    const Shape& shape = graph_[y].shape;
    const auto has_a_sound_shape = [&](ValueId id) {
      return std::ranges::count_if(graph_[id].shape, [&](const Dim& size) { return mentions_batch(size); }) ==
             (axes_[id] ? 1 : 0);
    };
    axes_[y] = first_sample_axis(shape);
    if (!has_a_sound_shape(y) || !std::ranges::all_of(node.inputs, has_a_sound_shape)) return false;

    if (node.as<Map>()) return extends_to_map(node);
    if (node.as<Reshape>() || node.as<Transpose>()) return extends_to_view(node);
    if (const Slice* slice = node.as<Slice>())
      if (std::ranges::any_of(slice->starts, [&](const Dim& start) { return mentions_batch(start); })) return false;
    std::vector<SampleAxis> given;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!dependences_[node.inputs[i]].is_plain()) return false;
      if (!axes_[node.inputs[i]]) continue;
      given.push_back(*axes_[node.inputs[i]]);
      if (!node.as<Recur>() || i == Recur::kSums) continue;
      if (i == Recur::kWeights || given.back().axis != 0) return false;
      given.back().axis = 1;
    }
    if (!axes_[y]) return given.empty();
    return !given.empty() && takes_axis_from(y, given) && works_across(node, axes_[y]->axis);
  }

  /// A caller can then cut it into its samples' results.
  bool can_be_returned(ValueId id) const {
    return dependences_[id].is_plain() && (!axes_[id] || graph_[id].shape[axes_[id]->axis] == batch_);
  }

 private:
  bool mentions_batch(const Dim& dim) const { return std::ranges::count(symbols_in(dim), batch_.symbol()) > 0; }

  std::optional<Dim> size_for_one(const Dim& size) const {
    const std::optional<Dim> one = mentions_batch(size) ? exact_quotient(size, batch_) : std::nullopt;
    return one && !mentions_batch(*one) ? one : std::nullopt;
  }

  /// With the samples outermost, until a node's inputs say otherwise.
  std::optional<SampleAxis> first_sample_axis(const Shape& shape) const {
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      if (const std::optional<Dim> one = size_for_one(shape[axis])) return SampleAxis{axis, *one};
    return std::nullopt;
  }

  bool has_samples_outermost(ValueId id) const {
    return graph_[id].shape[axes_[id]->axis] == batch_ * axes_[id]->inner;
  }

  bool takes_axis_from(ValueId y, std::span<const SampleAxis> given) {
    if (given.empty()) return true;
    if (!axes_[y]) return false;
    axes_[y]->inner = given.front().inner;
    return std::ranges::count(given, *axes_[y]) == std::ssize(given);
  }

  /// Whether the node does the same at each position of that axis, whatever is at the others.
  bool works_across(const tenon::Node& node, int axis) const {
    if (const Slice* slice = node.as<Slice>())
      return slice->steps[axis] == 1 && graph_[node.output()].shape[axis] == graph_[node.inputs[0]].shape[axis];
    if (const Concat* concat = node.as<Concat>()) return concat->axis != axis;
    if (const Scan* scan = node.as<Scan>()) return scan->axis != axis;
    if (const Sort* sort = node.as<Sort>()) return sort->axis != axis;
    if (const Scatter* scatter = node.as<Scatter>()) return scatter->axis != axis;
    if (const Softmax* softmax = node.as<Softmax>()) return softmax->axis != axis;
    if (const Norm* norm = node.as<Norm>()) return std::ranges::count(norm->axes, axis) == 0;
    if (node.as<Conv>() || node.as<Pool>() || node.as<Attention>()) return axis == 0;
    if (node.as<Recur>()) return axis == 1;
    // An axis that these sum over is not in their output.
    return node.as<MatMul>() || node.as<Reduce>();
  }

  bool extends_to_view(const tenon::Node& node) {
    const ValueId x = node.inputs[0], y = node.output();
    dependences_[y] = dependences_[x];
    if (!axes_[x] || !axes_[y]) return !axes_[x] && !axes_[y];
    const auto after_axis = [&](ValueId id) {
      return product(std::span(graph_[id].shape).subspan(axes_[id]->axis + 1));
    };
    const std::optional<Dim> inner =
        node.as<Transpose>() ? axes_[x]->inner : exact_quotient(axes_[x]->inner * after_axis(x), after_axis(y));
    if (!inner || !exact_quotient(axes_[y]->inner, *inner)) return false;
    axes_[y]->inner = *inner;
    return true;
  }

  bool extends_to_map(const tenon::Node& node) {
    const std::vector<TapeStep> tape = to_tape(node.as<Map>()->expr);
    std::vector<SampleAxis> given;
    for (const TapeStep& step : tape)
      if (step.expr->kind == Expr::Kind::kInput && axes_[node.inputs[step.expr->index]])
        given.push_back(*axes_[node.inputs[step.expr->index]]);
    if (!takes_axis_from(node.output(), given)) return false;
    std::vector<Dependence> steps;
    for (const TapeStep& step : tape) {
      std::vector<Dependence> operands;
      operands.reserve(step.operands.size());
      for (const int operand : step.operands) operands.push_back(steps[operand]);
      steps.push_back(of_step(node, step.expr, operands));
    }
    dependences_[node.output()] = steps.back();
    return steps.back().shift.has_value();
  }

  Dependence of_step(const tenon::Node& node, const Expr& expr, std::span<const Dependence> x) const {
    switch (expr->kind) {
      case Expr::Kind::kInput: return dependences_[node.inputs[expr->index]];
      case Expr::Kind::kFetch: return of_fetch(node.inputs[expr->index], x);
      case Expr::Kind::kIndex: return of_index(node.output(), expr->index);
      case Expr::Kind::kSize: return mentions_batch(expr->size) ? kMixed : bounded(0, expr->size, expr->size);
      case Expr::Kind::kConstant:
        return expr.type() == DType::kI64 ? bounded(0, expr->integer, expr->integer) : Dependence();
      case Expr::Kind::kSelect:
        if (x[0].exact() == Dim(0)) return x[2];
        break;
      case Expr::Kind::kApply:
        if (const std::optional<Dependence> known = x.size() == 2 ? of_positions(expr, x[0], x[1]) : std::nullopt)
          return *known;
        break;
      case Expr::Kind::kCast: break;
    }
    return std::ranges::all_of(x, &Dependence::is_plain) ? Dependence() : kMixed;
  }

  Dependence of_index(ValueId y, int axis) const {
    if (!axes_[y] || axes_[y]->axis != axis) return bounded(0, 0, graph_[y].shape[axis] - 1);
    return has_samples_outermost(y) ? bounded(axes_[y]->inner, 0, axes_[y]->inner - 1) : kMixed;
  }

  Dependence of_fetch(ValueId from, std::span<const Dependence> position) const {
    for (int axis = 0; axis < std::ssize(position); ++axis) {
      const bool is_own = axes_[from] && axes_[from]->axis == axis
                              ? has_samples_outermost(from) && position[axis].stays_within(axes_[from]->inner)
                              : position[axis].is_plain();
      if (!is_own) return kMixed;
    }
    if (product(graph_[from].shape).min() > 0) return dependences_[from];
    return dependences_[from].is_plain() ? Dependence() : kMixed;  // An empty tensor gives zero.
  }

  /// The arithmetic that makes the index of a gather or a tiling, and that checks and wraps it.
  std::optional<Dependence> of_positions(const Expr& expr, const Dependence& a, const Dependence& b) const {
    if (!a.own || !a.shift || expr->operands[0].type() != DType::kI64) return std::nullopt;
    const Expr& second = expr->operands[1];
    if (expr->op == ScalarOp::kValidIndex && second->kind == Expr::Kind::kSize) {
      const std::optional<Dim> inner = size_for_one(second->size);
      return inner && a.stays_within(*inner) ? std::optional(a) : std::nullopt;
    }
    if (!b.own || !b.shift) return std::nullopt;
    if (expr->op == ScalarOp::kLess && b.exact() == Dim(0)) return bounded(0, 0, 0);
    const bool repeats = expr->op == ScalarOp::kRemainder || expr->op == ScalarOp::kModulo;
    if (repeats && b.exact() && exact_quotient(*a.shift, *b.exact())) return Dependence();
    if (expr->op == ScalarOp::kAdd)
      return bounded(*a.shift + *b.shift, a.own->least + b.own->least, a.own->most + b.own->most);
    if (expr->op == ScalarOp::kMultiply && (a.exact() || b.exact()))
      return bounded(*a.shift * b.own->most + *b.shift * a.own->most, a.own->least * b.own->least,
                     a.own->most * b.own->most);
    return std::nullopt;
  }

  const Graph& graph_;
  const Dim batch_;
  std::vector<std::optional<SampleAxis>> axes_;  ///< By value, and nothing for one that all samples share.
  std::vector<Dependence> dependences_;
};

}  // namespace

void check_samples_are_independent(const Graph& graph, const Dim& batch) {
  SampleProof proof(graph, batch);
  const Uses uses(graph);
  for (const tenon::Node& node : graph.nodes)
    if (!proof.extends_to(node) || (uses.is_output[node.output()] && !proof.can_be_returned(node.output())))
      fail(ErrorCode::kInvalidArgument, "node {} would mix the samples of a batch", join(node.origins, ", ", quote));
}

}  // namespace tenon::onnx
