// attention(q, k, v, mask) -> attention(q, k, v, mask, spans(mask))
//
// The spans come from the mask's values, so causal, windowed and padding masks have them however they are written.
#include "passes/mask_spans.h"

#include <algorithm>
#include <map>

#include "cpu/cpu.h"
#include "cpu/folding.h"
#include "ir/host_steps.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// Floats are 7e22 apart here, so beside any greater element such a one has no weight, whatever the scores are.
constexpr double kHidden = -1e30;

double typical_elements(const Shape& shape) { return static_cast<double>(product(shape).typical()); }

/// With fewer keys there is little to skip. Working the spans out in each run also takes a few launches.
constexpr int64_t kFewestKeys = 256, kFewestKeysInRun = 512;

std::optional<ValueId> mask_without_spans(const Graph& graph, const Node& node) {
  if (!node.mask() || node.spans()) return std::nullopt;
  const Dim& keys = graph[*node.mask()].shape[3];
  return keys.typical() >= kFewestKeys && keys.max() < INT32_MAX ? node.mask() : std::nullopt;
}

/// Those of a mask that is the same in every run, even if it is too large to be kept as a constant.
std::optional<Tensor> fixed_spans(const Graph& graph, ValueId mask) {
  constexpr double kMostElements = 1 << 26;
  if (typical_elements(graph[mask].shape) > kMostElements) return std::nullopt;
  Graph part = extract(graph, graph.nodes, {}, {&mask, 1}).graph;
  const auto varies = [&](const Node& node) { return node.as<Custom>() || cpu::mentions_symbols(part, node); };
  if (!part.inputs.empty() || std::ranges::any_of(part.nodes, varies)) return std::nullopt;
  Builder builder(part);
  part.outputs = {{"spans", add_mask_spans(builder, part.outputs[0].value)}};
  part.symbols.clear();
  return cpu::run(part, {}).at("spans");
}

}  // namespace

ValueId add_mask_spans(Builder& b, ValueId mask) {
  const Shape shape = b.graph()[mask].shape;
  const Expr element = Expr::input(0, b.graph()[mask].dtype), is_hidden = element <= element.like(kHidden);
  const Expr key = cast(Expr::index(3), DType::kI32), keys = cast(Expr::size(shape[3]), DType::kI32);
  const Expr zero = key.like(0), one = key.like(1);
  const auto over_keys = [&](Reduction reduction, const Expr& value) {
    return b.reduce(b.add(Map{value}, {mask}, DType::kI32, shape), reduction, {3});
  };
  const std::vector<ValueId> totals = {
      over_keys(Reduction::kMin, select(is_hidden, keys, key)),
      over_keys(Reduction::kMax, select(is_hidden, zero, key + one)),
      over_keys(Reduction::kSum, select(apply(ScalarOp::kEqual, element, element.like(0)), one, zero))};
  const Expr first = Expr::input(0, DType::kI32), end = Expr::input(1, DType::kI32);
  const Expr is_plain = apply(ScalarOp::kEqual, Expr::input(2, DType::kI32), end - first);
  // A row that is hidden whole weighs all its keys.
  const Expr span =
      select(key < one, select(first < end, first, zero),
             select(key <= one, select(first < end, end, keys), select(is_plain & (first < end), one, zero)));
  return b.add(Map{span}, totals, DType::kI32, {shape[0], shape[1], shape[2], 3});
}

void find_mask_spans(Graph& graph) {
  // Finding them moves 36 bytes for each element of the mask, which takes as long as about so many scores do.
  constexpr double kFewestScoresForElement = 48;
  std::map<ValueId, double> scores;
  for (const Node& node : graph.nodes)
    if (const std::optional<ValueId> mask = mask_without_spans(graph, node)) {
      const Shape& shape = graph[node.output()].shape;
      scores[*mask] += typical_elements({shape[0], shape[1], shape[2], graph[*mask].shape[3]});
    }
  std::map<ValueId, ValueId> spans;
  for (const auto& [mask, count] : scores)
    if (std::optional<Tensor> fixed = fixed_spans(graph, mask)) spans[mask] = graph.add_constant(*std::move(fixed));
  Rewriter::apply(graph, [&](Rewriter& r, const Node& node) -> std::optional<ValueId> {
    const std::optional<ValueId> mask = mask_without_spans(r.graph(), node);
    if (!mask) return std::nullopt;
    if (!spans.contains(*mask)) {
      const Shape shape = r.shape(*mask);
      if (shape[3].typical() < kFewestKeysInRun || scores[*mask] < kFewestScoresForElement * typical_elements(shape))
        return std::nullopt;
      spans[*mask] = add_mask_spans(r, *mask);
    }
    std::vector<ValueId> inputs = node.inputs;
    inputs.push_back(spans[*mask]);
    return r.add(node.op, inputs, r.dtype(node.output()), r.shape(node.output()));
  });
}

}  // namespace tenon
