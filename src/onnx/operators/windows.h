#pragma once

#include "onnx/operators/common.h"

namespace tenon::onnx {

/// The attribute `name`, with `count` entries of at least `least` each; all `least` if the node has none.
Integers window_attribute(Lowering& n, std::string_view name, size_t count, int64_t least);

/// Reads strides, dilations, pads and auto_pad, for a window of these sizes over `input`'s spatial axes.
Window read_window(Lowering& n, const Shape& input, const Integers& sizes);

/// Reads a convolution's attributes, for x[N, C, spatial...] and w[K, C / groups, window...].
Conv read_conv(Lowering& n, ValueId x, ValueId w);

/// The sizes of the window of w[K, C, window...].
Integers filter_sizes(Lowering& n, ValueId w);

void lower_conv_transpose(Lowering& n);

/// The span from a window's first tap to its last.
Dim extent_of(const WindowAxis& axis);

/// The spatial position that tap number `tap`, in row-major order, reads for the window at `output`.
std::vector<Expr> tap_position(const Window& window, std::vector<Expr> output, Expr tap);

/// The number of windows along each spatial axis of `input`.
Shape window_counts(const Shape& input, const Window& window, bool round_up = false);

}  // namespace tenon::onnx
