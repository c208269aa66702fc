#include "ir/sites.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tenon {
namespace {

bool is_list(const Value& value, DType dtype) { return value.dtype == dtype && value.rank() == 1; }
bool is_count(const Value& value) { return value.dtype == DType::kI32 && value.shape == Shape{1}; }

bool is_bitmap(const Value& value) {
  return is_list(value, DType::kU64) && value.shape[0].min() > 0 && value.shape[0].max() <= ceil_div(kMostCells, 64);
}

bool is_set(const Value& bitmap, const Value& ranks) {
  return is_bitmap(bitmap) && ranks.dtype == DType::kI32 && ranks.shape == bitmap.shape;
}

bool is_valid(const GridWindow& reach) {
  const auto is_axis = [](int64_t size) { return size >= 1 && size <= kLongestGridAxis; };
  return std::ranges::all_of(reach.from, is_axis) && std::ranges::all_of(reach.to, is_axis) &&
         is_supported(reach.window);
}

}  // namespace

bool is_sparse_primitive(const Op& op) {
  return std::visit([]<class T>(const T&) { return SparsePrimitive<T>; }, op);
}

std::optional<ValueId> row_count_of(const Node& node) {
  if (node.as<SparseConv>()) return node.inputs[kSparseCount];
  const auto* find = node.as<FindNeighbours>();
  return find != nullptr && !find->summary ? std::optional(node.inputs[1]) : std::nullopt;
}

bool is_supported(const Window& window) {
  const auto is_axis = [](const WindowAxis& axis) {
    return axis.pad_before.is_constant() && axis.pad_before.constant() >= 0 &&
           std::min({axis.size, axis.stride, axis.dilation}) >= 1 &&
           std::max({axis.size, axis.stride, axis.dilation, axis.pad_before.constant()}) <= kLongestWindowStep;
  };
  return window.size() == 3 && std::ranges::all_of(window, is_axis) && taps_of(window) <= kMostTaps;
}

int taps_of(const Window& window) { return static_cast<int>(window[0].size * window[1].size * window[2].size); }

sites::Reach reach_of(const GridWindow& reach) {
  sites::Reach plain = {.transposed = reach.transposed};
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& along = reach.window[axis];
    plain.from[axis] = static_cast<int>(reach.from[axis]);
    plain.to[axis] = static_cast<int>(reach.to[axis]);
    plain.size[axis] = static_cast<int>(along.size);
    plain.stride[axis] = static_cast<int>(along.stride);
    plain.dilation[axis] = static_cast<int>(along.dilation);
    plain.padding[axis] = static_cast<int>(along.pad_before.constant());
  }
  return plain;
}

std::string_view unmet_need(const MarkCells& op, const Graph& graph, const Node& node) {
  if (!is_valid(op.reach)) return "a window and grids within the limits";
  const bool fits =
      node.inputs.size() == 1 && is_list(graph[node.inputs[0]], DType::kI32) && is_bitmap(graph[node.output()]);
  return fits ? "" : "cells, and a bitmap as its output";
}

std::string_view unmet_need(const ListCells&, const Graph& graph, const Node& node) {
  const bool fits = node.inputs.size() == 2 && is_set(graph[node.inputs[0]], graph[node.inputs[1]]) &&
                    is_list(graph[node.output()], DType::kI32);
  return fits ? "" : "a bitmap and its ranks, and cells as its output";
}

std::string_view unmet_need(const FindNeighbours& op, const Graph& graph, const Node& node) {
  const auto x = [&](int input) -> const Value& { return graph[node.inputs[input]]; };
  if (!is_valid(op.reach)) return "a window and grids within the limits";
  if (node.inputs.size() != 4 || !is_list(x(0), DType::kI32) || !is_count(x(1)) || !is_set(x(2), x(3)))
    return "cells, a count, a bitmap and its ranks";
  const Value& y = graph[node.output()];
  if (op.summary) return y.dtype == DType::kU32 && y.shape == x(0).shape ? "" : "a uint32 for each cell";
  const Shape shape = {x(0).shape[0], round_up(taps_of(op.reach.window), 4)};
  return y.dtype == DType::kI32 && y.shape == shape ? "" : "an int32 for each cell and tap, in fours";
}

std::string_view unmet_need(const GroupPositions&, const Graph& graph, const Node& node) {
  const Value& y = graph[node.output()];
  const bool fits = node.inputs.size() == 1 && is_list(graph[node.inputs[0]], DType::kI32) &&
                    graph[node.inputs[0]].shape[0].max() < INT32_MAX && y.dtype == DType::kI32 && y.rank() == 2;
  return fits ? "" : "an int32 list, and an int32 output of 2 axes";
}

std::string_view unmet_need(const SparseConv& op, const Graph& graph, const Node& node) {
  const bool scaled = node.inputs.size() == kSparseScale + 1;
  if (!scaled && node.inputs.size() != kSparseScale) return "six inputs, then at most a scale";
  const auto input = [&](int index) -> const Value& { return graph[node.inputs[index]]; };
  const Value &x = input(kSparseFeatures), &w = input(kSparseWeights), &y = graph[node.output()];
  if (!w.constant || w.rank() != 3 || w.constant->count() == 0 || w.shape[1].constant() > kMostTaps)
    return "constant weights of the shape [filters, taps, channels]";
  if (x.rank() != 2 || x.shape[0].min() == 0 || x.shape[1] != w.shape[2]) return "rows with the weights' channels";
  if (y.rank() != 2 || y.shape[1] != w.shape[0] || std::max(x.shape[0].max(), y.shape[0].max()) > kMostSites)
    return "an output channel per filter, and rows within the limit";
  const auto is_real = [](const Value& value) { return computed_type(value.dtype) == DType::kF32; };
  const auto is_term = [&](const Value& term) {
    return term.constant && is_real(term) && term.shape == Shape{w.shape[0]};
  };
  if (!is_term(input(kSparseBias)) || (scaled && !is_term(input(kSparseScale))))
    return "a constant bias, and any scale, with a float for each filter";
  if (!is_real(y) || !(scaled ? x.dtype == DType::kI8 && w.dtype == DType::kI8 : is_real(x) && is_real(w)))
    return "float32 or narrower floats, or int8 operands with a scale";
  const Value &neighbours = input(kSparseNeighbours), &order = input(kSparseOrder);
  if (neighbours.dtype != DType::kI32 || neighbours.shape != Shape{y.shape[0], round_up(w.shape[1].constant(), 4)})
    return "an int32 neighbour for each row and tap, in fours";
  if (order.dtype != DType::kI32 || order.shape != Shape{y.shape[0]} || !is_count(input(kSparseCount)))
    return "an order of the rows, and their count";
  return op.weight_ranges.empty() || w.shape[0] == std::ssize(op.weight_ranges) ? "" : "a range for each filter";
}

std::string_view unmet_need(const SumRuns&, const Graph& graph, const Node& node) {
  if (node.inputs.size() != 4) return "rows, weights, terms and runs";
  const Value &x = graph[node.inputs[0]], &weights = graph[node.inputs[1]], &terms = graph[node.inputs[2]];
  const Value &runs = graph[node.inputs[3]], &y = graph[node.output()];
  for (const Value* value : {&x, &weights, &y})
    if (computed_type(value->dtype) != DType::kF32 || value->rank() != 2) return "floats of 2 axes";
  if (weights.shape[0] != x.shape[0] || !is_constant(weights.shape) || y.shape[1] != x.shape[1])
    return "a fixed number of weights for each row, and an output with the rows' channels";
  // A kernel's place among the terms may pass their end.
  if (!is_list(terms, DType::kI32) || std::max(terms.shape[0].max(), product(weights.shape).max()) > INT32_MAX / 2)
    return "int32 terms, and fewer than 2^30 of them and of the weights";
  return runs.dtype == DType::kI32 && runs.shape == Shape{y.shape[0], 4} ? "" : "four int32s for each output row";
}

}  // namespace tenon
