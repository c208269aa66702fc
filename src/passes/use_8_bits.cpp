// product(dequantize(x), dequantize(w)) -> a scaled product of x and w
// move(dequantize(x)) -> dequantize(move(x)), for views, concatenation, max pooling and nearest resizing
// quantize(dequantize(x)) -> x, on one grid
// quantize(concat(a, b)) -> concat(quantize(a), quantize(b)), and the same for max pooling
// map(dequantize(x)) -> one map, for each reader, so that x is never stored as floats
#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "ir/host_steps.h"
#include "ir/quantization.h"
#include "passes/passes.h"
#include "passes/rewriter.h"
#include "passes/scaled_products.h"
#include "passes/sparse_8_bits.h"

namespace tenon {
namespace {

using Remarks = std::map<std::string, std::string>;

constexpr int kMostNesting = 8;

/// A float tensor as it is held in 8 bits.
struct Steps {
  ValueId value = 0;
  Quantization grid;
};

/// An equal grid without a zero point, if the other signedness gives one.
Quantization centred(Quantization grid) {
  if (grid.dtype == DType::kI8 && grid.zero == -128) return {DType::kU8, grid.scale, 0};
  if (grid.dtype == DType::kU8 && grid.zero == 128) return {DType::kI8, grid.scale, 0};
  return grid;
}

Expr real_value(const Expr& step, const Quantization& grid) {
  const Expr wide = cast(step, DType::kF32);
  return (grid.zero != 0 ? wide - wide.like(grid.zero) : wide) * wide.like(grid.scale);
}

/// Whether each of the node's results is an element of its first input.
bool picks_elements(const Node& node) {
  if (const auto* pool = node.as<Pool>()) return pool->reduction == Reduction::kMax;
  if (const auto* map = node.as<Map>()) {
    const auto reads_first = [](const TapeStep& step) {
      return (step.expr->kind == Expr::Kind::kInput || step.expr->kind == Expr::Kind::kFetch) && step.expr->index == 0;
    };
    const std::vector<TapeStep> tape = to_tape(map->expr);
    return reads_first(tape.back()) && std::ranges::count_if(tape, reads_first) == 1;
  }
  return is_view(node);
}

class EightBitRewriter : Builder {
 public:
  EightBitRewriter(Graph& graph, const Precisions& precisions, Remarks& remarks)
      : Builder(graph),
        precisions_(precisions),
        remarks_(remarks),
        uses_(graph),
        nodes_(std::exchange(graph.nodes, {})) {}

  void run() {
    for (const Node& node : nodes_) {
      set_origins(node.origins);
      if (!replace(node)) graph().nodes.push_back(node);
    }
    remove_dead_code(graph());
  }

 private:
  const Value& value(ValueId id) { return graph()[id]; }
  const Node* producer(ValueId id) const { return uses_.producer[id] >= 0 ? &nodes_[uses_.producer[id]] : nullptr; }
  const Steps* steps_of(ValueId id) const {
    const auto found = steps_.find(id);
    return found != steps_.end() ? &found->second : nullptr;
  }

  /// Nothing unless the quantisation or dequantisation has one constant scale, above zero.
  std::optional<Quantization> grid_of(const Node& node, DType dtype) {
    const std::optional<Tensor>&scale = value(node.inputs[1]).constant, &zero = value(node.inputs[2]).constant;
    if (!scale || !zero || scale->count() != 1 || zero->count() != 1 || value(node.inputs[0]).constant)
      return std::nullopt;
    const auto step = static_cast<float>(to_doubles(*scale)[0]);
    const double offset = to_doubles(*zero)[0];
    if (step <= 0 || !std::isnormal(step) || !std::isnormal(1 / step) || zero->dtype() != dtype) return std::nullopt;
    if (is_float(dtype) && offset != 0) return std::nullopt;
    return Quantization{dtype, step, static_cast<int>(offset)};
  }

  void define(const Node& node, const Expr& expr, ValueId input) {
    graph().nodes.push_back({Map{expr}, {input}, node.outputs, node.origins});
  }

  /// The floats are computed only if something still reads them.
  void define(const Node& node, const Steps& steps) {
    steps_[node.output()] = steps;
    define(node, real_value(Expr::input(0, steps.grid.dtype), steps.grid), steps.value);
  }

  /// What a node that picks elements gives from `x` in place of its first input.
  ValueId pick(Node node, ValueId x) {
    const DType dtype = value(x).dtype;
    if (Map* map = node.as<Map>())
      map->expr =
          map->expr->kind == Expr::Kind::kFetch ? Expr::fetch(0, dtype, map->expr->operands) : Expr::input(0, dtype);
    node.inputs[0] = x;
    const ValueId y = add(node.op, node.inputs, dtype, value(node.output()).shape);
    graph().nodes.back().origins = node.origins;
    return y;
  }

  ValueId quantize(ValueId x, const Quantization& grid, int nesting = 0) {
    const Steps* const known = steps_of(x);
    if (known != nullptr && known->grid == grid) return known->value;
    const auto key = std::tuple(x, grid.dtype, grid.scale, grid.zero);
    if (const auto found = quantized_.find(key); found != quantized_.end()) return found->second;

    const Node* const source =
        known == nullptr && nesting < kMostNesting && uses_.sole_consumer(x) ? producer(x) : nullptr;
    if (source != nullptr && source->as<Concat>()) {
      std::vector<ValueId> parts;
      parts.reserve(source->inputs.size());
      for (const ValueId part : source->inputs) parts.push_back(quantize(part, grid, nesting + 1));
      return quantized_[key] = concat(parts, source->as<Concat>()->axis);
    }
    if (source != nullptr && source->as<Pool>() && picks_elements(*source) && uses_.sole_consumer(source->inputs[0]))
      return quantized_[key] = pick(*source, quantize(source->inputs[0], grid, nesting + 1));

    const ValueId input = known != nullptr ? known->value : x;
    const Expr given = Expr::input(0, value(input).dtype);
    const Expr real = known != nullptr ? real_value(given, known->grid) : given;
    Expr steps = real * real.like(1 / grid.scale);
    // ONNX rounds before it adds the zero point. That only matters to a tie, with an odd one, and ties are common only
    // where the division is exact.
    const double divisor = known != nullptr ? grid.scale / known->grid.scale : grid.scale;
    if (grid.zero % 2 != 0 && divisor == std::exp2(std::ilogb(divisor))) steps = apply(ScalarOp::kRound, steps);
    const Expr result = nearest(grid.zero != 0 ? steps + steps.like(grid.zero) : steps, grid.dtype);
    return quantized_[key] = add(Map{result}, {input}, grid.dtype, value(x).shape);
  }

  bool replace_quantization(const Node& node) {
    const std::optional<Quantization> given = grid_of(node, value(node.output()).dtype);
    if (!given) return false;
    const Quantization grid = centred(*given);
    const ValueId steps = quantize(node.inputs[0], grid);
    stored_[node.output()] = steps;
    const Expr step = Expr::input(0, grid.dtype);
    const Expr shifted = tenon::cast(step, DType::kI32) + Expr::integer(given->zero, DType::kI32);
    define(node, grid == *given ? step : tenon::cast(shifted, given->dtype), steps);
    return true;
  }

  bool replace_dequantization(const Node& node) {
    const std::optional<Quantization> given = grid_of(node, value(node.inputs[0]).dtype);
    if (!given) return false;
    const auto stored = stored_.find(node.inputs[0]);
    Steps steps = {stored != stored_.end() ? stored->second : node.inputs[0], *given};
    if (const DType dtype = value(steps.value).dtype; dtype != given->dtype)
      steps.grid = {dtype, given->scale, given->zero + (dtype == DType::kU8 ? 128 : -128)};
    define(node, steps);
    return true;
  }

  bool replace_concat(const Node& node) {
    std::vector<ValueId> parts;
    for (const ValueId id : node.inputs) {
      if (steps_of(id) == nullptr || steps_of(id)->grid != steps_of(node.inputs[0])->grid) return false;
      parts.push_back(steps_of(id)->value);
    }
    define(node, {concat(parts, node.as<Concat>()->axis), steps_of(node.inputs[0])->grid});
    return true;
  }

  bool replace_map(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return steps_of(id) != nullptr; })) return false;
    Node reader = node;
    reader.op = Map{rewrite(node.as<Map>()->expr, [&](const Expr& part) {
      if (part->kind != Expr::Kind::kInput && part->kind != Expr::Kind::kFetch) return part;
      const Steps* const steps = steps_of(node.inputs[part->index]);
      if (steps == nullptr) return part;
      Expr::Data access = *part;
      access.type = computed_type(steps->grid.dtype);
      return real_value(Expr(std::move(access)), steps->grid);
    })};
    for (ValueId& id : reader.inputs)
      if (const Steps* steps = steps_of(id)) id = steps->value;
    graph().nodes.push_back(std::move(reader));
    return true;
  }

  /// From the dequantisation of constants to `id`, if only views of fixed shapes lie between.
  std::vector<const Node*> path_of_weights(ValueId id) {
    std::vector<const Node*> path;
    for (const Node* node = producer(id); node != nullptr && std::ssize(path) < kMostNesting;
         node = producer(node->inputs[0])) {
      path.insert(path.begin(), node);
      if (is_dequantization(graph(), *node) &&
          std::ranges::all_of(node->inputs, [&](ValueId input) { return value(input).constant.has_value(); }))
        return path;
      if (!(node->as<Reshape>() || node->as<Transpose>()) || !is_constant(value(node->output()).shape)) break;
    }
    return {};
  }

  std::variant<ValueId, std::string> eight_bit_product(const Node& node) {
    if (precisions_.named_for(node.origins)) return "--layer-precision asks for floats";
    const Steps* const steps = steps_of(node.inputs[0]);
    const std::vector<const Node*> weights = path_of_weights(node.inputs[1]);
    if (weights.empty())
      return steps_of(node.inputs[1]) != nullptr ? "neither operand is a constant" : "the model does not quantise it";
    if (steps == nullptr) return "the model does not quantise its input with one scale";
    return scaled_product(*this, node, {steps->value, steps->grid, weights});
  }

  bool replace_product(const Node& node) {
    const std::variant<ValueId, std::string> result = eight_bit_product(node);
    if (const auto* reason = std::get_if<std::string>(&result)) {
      for (const std::string& origin : node.origins) remarks_[origin] = "not in 8 bits: " + *reason;
      return false;
    }
    graph().nodes.back().outputs = node.outputs;
    return true;
  }

  bool replace(const Node& node) {
    if (is_quantization(graph(), node) && replace_quantization(node)) return true;
    if (is_dequantization(graph(), node)) return replace_dequantization(node);
    if (node.as<Conv>() || node.as<MatMul>()) return replace_product(node);
    if (node.as<Concat>()) return replace_concat(node);
    if (const Steps* steps = node.inputs.empty() ? nullptr : steps_of(node.inputs[0]); steps && picks_elements(node)) {
      define(node, {pick(node, steps->value), steps->grid});
      return true;
    }
    return node.as<Map>() && replace_map(node);
  }

  const Precisions& precisions_;
  Remarks& remarks_;
  const Uses uses_;
  const std::vector<Node> nodes_;
  std::map<ValueId, Steps> steps_;
  std::map<ValueId, ValueId> stored_;  ///< By a quantisation's output: the tensor that is really made.
  std::map<std::tuple<ValueId, DType, float, int>, ValueId> quantized_;
};

}  // namespace

Remarks use_8_bits(Graph& graph, const Precisions& precisions) {
  Remarks remarks;
  if (precisions.of({}) == Precision::kFp32) return remarks;
  for_each_stretch(graph, [&](Graph& stretch) {
    quantize_sparse_layers(stretch, precisions, remarks);
    const auto dequantizes = [&](const Node& node) { return is_dequantization(stretch, node); };
    if (std::ranges::none_of(stretch.nodes, dequantizes)) return;
    fold_constants_except(stretch, dequantizes);
    EightBitRewriter(stretch, precisions, remarks).run();
  });
  return remarks;
}

}  // namespace tenon
