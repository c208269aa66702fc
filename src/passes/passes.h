// Graph rewrites. Each takes and leaves a graph that `verify` accepts, keeps its signature, and takes time about linear
// in its size. Only `remove_dead_code`, `optimize` and `apply_precision` take one with host steps.
#pragma once

#include <functional>

#include "base/precision.h"
#include "ir/graph.h"

namespace tenon {

/// Computes on the CPU each node whose inputs are constants and that mentions no symbol.
void fold_constants(Graph& graph);
/// Drops the nodes that no output depends on, and the constants that only they used.
void remove_dead_code(Graph& graph);
/// Merges chains of reshapes and of transposes, and drops views and maps that change nothing.
void simplify_views(Graph& graph);
/// conv(x, w, b) * scale[k] + shift[k] -> conv(x, w', b'), and the same for matmul: batch norm, and biases given apart.
void fold_affine(Graph& graph);
/// Merges a map into the map that reads it, and turns constants of one element into literals.
void fuse_maps(Graph& graph);
/// conv(a map that pads x with a literal zero) -> conv(x) with more padding.
void fold_padding(Graph& graph);

/// Runs a pass that knows no host step on each stretch of nodes between them, in the bodies too. To the pass, a stretch
/// is a graph whose inputs and outputs are the values that cross its ends.
void for_each_stretch(Graph& graph, const std::function<void(Graph&)>& pass);

/// All the above, in an order that leaves nothing more for them to do. What the CPU backend runs.
void optimize(Graph& graph);

/// Sets each convolution's and matrix product's `multiply`, and the stored type of every inner float32, float16 or
/// bfloat16 tensor. Inputs and outputs keep their types. Constants keep theirs: kernels pack them as they need.
void apply_precision(Graph& graph, Precision precision);

}  // namespace tenon
