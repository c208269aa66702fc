// The plugins of lidar detectors.
#include "onnx/operators/tensorrt/parts.h"

namespace tenon::onnx::tensorrt {
namespace {

/// features[N, P, C], cells[N, P, 4] as (frame, z, y, x), counts[N] -> [N, C, H, W]
void lower_pillar_scatter(Lowering& n) {
  read_plugin_identity(n);
  const ValueId features = n.input(0), cells = n.input(1), counts = n.input(2);
  const Shape shape = shape_of_rank(n, features, 3, 3), grid = to_shape(n.required<Integers>("dense_shape"));
  require(grid.size() == 2 && grid[0].min() > 0 && grid[1].min() > 0, "dense_shape must be two positive sizes");
  require(n.shape(cells) == Shape{shape[0], shape[1], 4} && n.shape(counts) == Shape{shape[0]},
          "the cells {} and the counts {} do not fit the features {}", to_string(n.shape(cells)),
          to_string(n.shape(counts)), to_string(shape));
  const Expr is_used = Expr::index(1) < cast(Expr::fetch(1, n.dtype(counts), {Expr::index(0)}), DType::kI64);
  const auto along = [&](int axis) {
    const Expr given = Expr::fetch(0, n.dtype(cells), {Expr::index(0), Expr::index(1), Expr::integer(2 + axis)});
    return checked_index(select(is_used, given, given.like(0)), grid[axis]);
  };
  // A scatter drops what goes past its end.
  const ValueId places = n.map({cells, counts}, DType::kI64, {shape[0], shape[1], 1},
                               select(is_used, along(0) * Expr::size(grid[1]) + along(1), Expr::size(product(grid))));
  const ValueId empty = filled(n, n.dtype(features), {shape[0], product(grid), shape[2]}, 0);
  const ValueId dense = n.scatter(empty, places, features, {.axis = 1});
  n.set_output(n.transpose(n.reshape(dense, joined({shape[0]}, grid, {shape[2]})), {0, 3, 1, 2}));
}

void lower_custom_layer_norm(Lowering& n) {
  read_plugin_identity(n);
  n.set_output(n.standard("LayerNormalization", {n.input(0), n.input(1), n.given(2)},
                          n.passed_on({"axis", "epsilon", "stash_type"})));
}

}  // namespace

Operators layer_operators() {
  static constexpr Operator kRows[] = {
      {"CustomLayerNormalization", 1, lower_custom_layer_norm, "CUDA-BEVFusion's plugin, in any domain."},
      {"PillarScatterPlugin", 1, lower_pillar_scatter, "TensorRT's plugin, in any domain."},
  };
  return kRows;
}

}  // namespace tenon::onnx::tensorrt
