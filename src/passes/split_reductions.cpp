// reduce(x) of very many elements to few -> reduce(reduce(x cut into pieces))
//
// A kernel gives each result at most one block, so few results leave most of the GPU idle.
#include <algorithm>

#include "base/arithmetic.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

constexpr int64_t kLeastDepth = 32768, kMostResults = 1024;
constexpr int64_t kLeastPieceDepth = 2048, kMostPieces = 2048;

/// About `wanted`, and a divisor of `size` if one is near.
int64_t piece_length(const Dim& size, int64_t wanted) {
  constexpr int64_t kMostTries = 4096;
  for (int64_t length = wanted; length < wanted + std::min(wanted, kMostTries); ++length)
    if (size.is_multiple_of(length)) return length;
  return wanted;
}

/// Results of `reduction` over pieces of `axis` and the whole of the other `axes`, side by side along `axis`.
ValueId reduce_pieces(Rewriter& r, ValueId x, Reduction reduction, const std::vector<int>& axes, int axis,
                      int64_t length) {
  const auto reduce = [&](ValueId part, const std::vector<int>& over) {
    Shape shape = r.shape(part);
    for (const int one : over) shape[one] = 1;
    return r.add(Reduce{reduction, over}, {part}, computed_type(r.dtype(x)), shape);
  };
  Shape split = r.shape(x), partial = split;
  const Dim size = split[axis], pieces = floor_div(size, length), covered = pieces * length;
  std::vector<int> inner = axes;
  for (int& one : inner) {
    partial[one] = 1;
    if (one >= axis) ++one;
  }
  split[axis] = length;
  split.insert(split.begin() + axis, partial[axis] = pieces);
  const ValueId body = r.reshape(reduce(r.reshape(r.slice(x, axis, 0, covered), split), inner), partial);
  return covered == size ? body : r.concat({body, reduce(r.slice(x, axis, covered, size - covered), axes)}, axis);
}

std::optional<ValueId> split(Rewriter& r, const Node& node) {
  const auto* reduce = node.as<Reduce>();
  if (reduce == nullptr) return std::nullopt;
  const ValueId x = node.inputs[0], y = node.output();
  const Shape shape = r.shape(x);
  const bool is_mean = reduce->reduction == Reduction::kMean;
  Dim depth = 1;
  for (const int axis : reduce->axes) depth = depth * shape[axis];
  if (depth.typical() < kLeastDepth || product(r[y].shape).typical() > kMostResults || r.rank(x) == kMaxRank ||
      (is_mean && !is_float(r.dtype(y))))
    return std::nullopt;

  const int axis = *std::ranges::max_element(reduce->axes, {}, [&](int one) { return shape[one].typical(); });
  const int64_t pieces = std::min(depth.typical() / kLeastPieceDepth, kMostPieces);
  const int64_t length = piece_length(shape[axis], ceil_div(shape[axis].typical(), pieces));
  const Reduction reduction = is_mean ? Reduction::kSum : reduce->reduction;
  const ValueId total = r.reduce(reduce_pieces(r, x, reduction, reduce->axes, axis, length), reduction, {axis});
  const Expr sum = Expr::input(0, r.dtype(total));
  return is_mean ? r.add(Map{sum / cast(Expr::size(depth), sum.type())}, {total}, r.dtype(y), r.shape(y)) : total;
}

}  // namespace

void split_reductions(Graph& graph) { Rewriter::apply(graph, split); }

}  // namespace tenon
