// scatter(data, constant indices, updates) that replaces -> a map that looks each element up in a constant table
//
// That is how an assignment to a slice is exported. The table says which update, if any, ends in each place.
#include <algorithm>

#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// The table goes into the engine.
constexpr int64_t kMostTabledPlaces = int64_t{1} << 20;

/// For each of so many places, the last position in `indices` that names it, or -1. Nothing if one is out of range.
std::optional<Tensor> last_writers(const Tensor& indices, int64_t places) {
  Tensor table = Tensor::uninitialized(DType::kI32, {places});
  const std::span<int32_t> writers = table.elements<int32_t>();
  std::ranges::fill(writers, -1);
  int32_t position = 0;
  for (const int64_t index : to_integers(indices)) {
    if (index < -places || index >= places) return std::nullopt;
    writers[index < 0 ? index + places : index] = position++;
  }
  return table;
}

std::optional<ValueId> gather_fixed(Rewriter& r, const Node& node) {
  const auto* const scatter = node.as<Scatter>();
  if (scatter == nullptr || scatter->reduction || !r[node.inputs[1]].constant) return std::nullopt;
  const ValueId data = node.inputs[0], updates = node.inputs[2];
  const Tensor indices = *r[node.inputs[1]].constant;
  const int axis = scatter->axis;
  const Dim places = r[data].shape[axis];
  if (!places.is_constant() || places.max() > kMostTabledPlaces || indices.count() != indices.shape()[axis] ||
      r[updates].shape[axis] != indices.count() || indices.count() > kMostTabledPlaces ||
      indices.dtype() == DType::kU64)
    return std::nullopt;
  const std::optional<Tensor> table = last_writers(indices, places.constant());
  if (!table) return std::nullopt;

  const Expr last = cast(Expr::input(2, DType::kI32), DType::kI64);
  std::vector<Expr> position;
  position.reserve(r.rank(data));
  for (int i = 0; i < r.rank(data); ++i) position.push_back(i == axis ? last : Expr::index(i));
  const Expr value =
      select(last < last.like(0), Expr::input(0, r.dtype(data)), Expr::fetch(1, r.dtype(updates), position));
  std::vector<int64_t> along(r.rank(data), 1);
  along[axis] = places.constant();
  return r.add(Map{value}, {data, updates, r.constant(table->reshaped(along))}, r.dtype(node.output()), r.shape(data));
}

}  // namespace

void gather_fixed_scatters(Graph& graph) { Rewriter::apply(graph, gather_fixed); }

}  // namespace tenon
