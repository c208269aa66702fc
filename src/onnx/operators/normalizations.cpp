// Norms. Their statistics are kept in float32 at least, whatever the input's type.
#include <algorithm>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

double epsilon_of(Lowering& n) { return n.real("epsilon", 1e-5F); }

/// x * scale + shift, stored as `dtype`. Neither may make `x` larger.
ValueId affine(Lowering& n, ValueId x, ValueId scale, std::optional<ValueId> shift, DType dtype) {
  std::vector<ValueId> inputs = {x, with_rank(n, scale, n.rank(x))};
  if (shift) inputs.push_back(with_rank(n, *shift, n.rank(x)));
  const auto term = [&](int i) { return cast(Expr::input(i, n.dtype(inputs[i])), computed_type(dtype)); };
  return n.map(inputs, dtype, n.shape(x), shift ? term(0) * term(1) + term(2) : term(0) * term(1));
}

ValueId mean_square(Lowering& n, ValueId x, const Axes& axes) {
  return n.reduce(n.elementwise({x}, [](Exprs e) { return e[0] * e[0]; }), Reduction::kMean, axes);
}

ValueId inverse_root(Lowering& n, ValueId x, double epsilon) {
  return n.elementwise({x}, [&](Exprs e) { return e[0].like(1) / sqrt(e[0] + e[0].like(epsilon)); });
}

ValueId multiply(Lowering& n, ValueId a, ValueId b) {
  return n.elementwise({a, b}, [](Exprs e) { return e[0] * e[1]; });
}

struct Centred {
  ValueId mean, deviations, variance;
};

Centred centre(Lowering& n, ValueId input, const Axes& axes) {
  const ValueId x = widen(n, input), mean = n.reduce(x, Reduction::kMean, axes);
  const ValueId deviations = n.elementwise({x, mean}, [](Exprs e) { return e[0] - e[1]; });
  return {mean, deviations, mean_square(n, deviations, axes)};
}

ValueId standardize(Lowering& n, ValueId x, const Axes& axes) {
  const Centred centred = centre(n, x, axes);
  return multiply(n, centred.deviations, inverse_root(n, centred.variance, epsilon_of(n)));
}

/// `x` in the type that stash_type asks the statistics to be computed in, but never in 16 bits.
ValueId stashed(Lowering& n, ValueId x) {
  return to_dtype(n.integer("stash_type", 1)) == DType::kF64 ? n.cast(x, DType::kF64) : widen(n, x);
}

/// By the batch's own statistics. A layer that keeps no running ones is exported so, even for inference.
void normalize_as_in_training(Lowering& n) {
  n.only("spatial", 1);
  const ValueId x = n.input(0);
  const int rank = static_cast<int>(shape_of_rank(n, x, 2).size());
  Axes axes = axis_range(1, rank);
  axes[0] = 0;
  const Centred centred = centre(n, x, axes);
  const ValueId y = multiply(n, centred.deviations, inverse_root(n, centred.variance, epsilon_of(n)));
  const ValueId scale = along_axis(n, n.input(1), 1, rank), shift = along_axis(n, n.input(2), 1, rank);
  n.set_output(affine(n, y, scale, shift, n.dtype(x)));
  const double momentum = n.real("momentum", 0.9F);
  for (const int i : {0, 1}) {
    const ValueId running = n.input(3 + i);
    const ValueId current = n.cast(flattened(n, i == 0 ? centred.mean : centred.variance), n.dtype(running));
    n.set_output(1 + i, n.elementwise({running, current}, [&](Exprs e) {
      return e[0] * e[0].like(momentum) + e[1] * e[1].like(1 - momentum);
    }));
    n.set_output(3 + i, current);
  }
}

void lower_batch_normalization(Lowering& n) {
  // Before opset 14, it is the outputs that say so.
  if (n.flag("training_mode") || (n.opset() < 14 && n.wants_output(1))) return normalize_as_in_training(n);
  n.ignore({"momentum"});
  const ValueId x = n.input(0);
  const int rank = static_cast<int>(shape_of_rank(n, x, 1).size());
  // With spatial=0, which opset 9 dropped, there are statistics for each element of a sample.
  const bool per_channel = n.flag("spatial", true);
  const auto parameter = [&](int index) {
    const ValueId value = n.cast(n.input(index), computed_type(n.dtype(x)));
    return per_channel || n.rank(value) == 1 ? along_axis(n, value, std::min(1, rank - 1), rank) : value;
  };
  const double epsilon = epsilon_of(n);
  const ValueId scale =
      n.elementwise({parameter(1), parameter(4)}, [&](Exprs e) { return e[0] / sqrt(e[1] + e[1].like(epsilon)); });
  const ValueId shift = n.elementwise({parameter(2), parameter(3), scale}, [](Exprs e) { return e[0] - e[1] * e[2]; });
  n.set_output(affine(n, x, scale, shift, n.dtype(x)));
}

ValueId affine_per_channel(Lowering& n, ValueId x) {
  const ValueId scale = along_axis(n, n.input(1), 1, n.rank(x)), shift = along_axis(n, n.input(2), 1, n.rank(x));
  return affine(n, x, scale, shift, n.dtype(n.input(0)));
}

void lower_instance_normalization(Lowering& n) {
  const ValueId x = n.input(0);
  n.set_output(affine_per_channel(n, standardize(n, x, axis_range(2, shape_of_rank(n, x, 3).size()))));
}

void lower_group_normalization(Lowering& n) {
  const Shape shape = shape_of_rank(n, n.input(0), 2);
  const auto groups = n.required<int64_t>("num_groups");
  require(groups > 0, "num_groups is {}, and must be positive", groups);
  const Shape grouped = {shape[0], groups, floor_div(shape[1], groups), product(sub_shape(shape, 2))};
  const ValueId y = standardize(n, n.reshape(stashed(n, n.input(0)), grouped), {2, 3});
  // Opset 18 has a scale for each group, and 21 one for each channel.
  n.set_output(n.reshape(affine_per_channel(n, n.opset() < 21 ? y : n.reshape(y, shape)), shape));
}

Axes trailing_axes(Lowering& n, ValueId x) { return axis_range(to_axis(n.integer("axis", -1), n.rank(x)), n.rank(x)); }

void lower_layer_normalization(Lowering& n) {
  const ValueId x = n.input(0);
  const Centred centred = centre(n, stashed(n, x), trailing_axes(n, x));
  const ValueId inverse = inverse_root(n, centred.variance, epsilon_of(n));
  n.set_output(affine(n, multiply(n, centred.deviations, inverse), n.input(1), n.optional_input(2), n.dtype(x)));
  const DType stash = to_dtype(n.integer("stash_type", 1));
  n.set_output(1, n.cast(centred.mean, stash));
  n.set_output(2, n.cast(inverse, stash));
}

void lower_rms_normalization(Lowering& n) {
  const ValueId x = stashed(n, n.input(0));
  const ValueId inverse = inverse_root(n, mean_square(n, x, trailing_axes(n, x)), epsilon_of(n));
  n.set_output(affine(n, multiply(n, x, inverse), n.input(1), std::nullopt, n.dtype(n.input(1))));
  n.set_output(1, inverse);
}

void lower_mean_variance_normalization(Lowering& n) {
  const ValueId x = n.input(0);
  Axes axes = to_axes(n.integers("axes").value_or(Integers{0, 2, 3}), n.rank(x));
  if (axes.empty()) axes = axis_range(0, n.rank(x));
  std::sort(axes.begin(), axes.end());
  const Centred centred = centre(n, x, axes);
  const ValueId y = n.elementwise({centred.deviations, centred.variance},
                                  [&](Exprs e) { return e[0] / (sqrt(e[1]) + e[1].like(n.real("epsilon", 1e-9F))); });
  n.set_output(n.cast(y, n.dtype(x)));
}

void lower_lp_normalization(Lowering& n) {
  const ValueId x = n.input(0);
  const int64_t p = n.integer("p", 2);
  require(p == 1 || p == 2, "p is {}, and must be 1 or 2", p);
  const ValueId terms = n.elementwise({widen(n, x)}, [&](Exprs e) { return p == 1 ? abs(e[0]) : e[0] * e[0]; });
  const ValueId total = n.reduce(terms, Reduction::kSum, {to_axis(n.integer("axis", -1), n.rank(x))});
  n.set_output(n.elementwise({x, total}, [&](Exprs e) {
    return select(equal(e[1], e[1].like(0)), e[1], e[0] / (p == 1 ? e[1] : sqrt(e[1])));
  }));
}

void lower_lrn(Lowering& n) {
  const ValueId x = n.input(0);
  const Shape shape = shape_of_rank(n, x, 2);
  const auto size = n.required<int64_t>("size");
  require(size > 0, "size is {}, and must be positive", size);
  const ValueId squares = n.elementwise({widen(n, x)}, [](Exprs e) { return e[0] * e[0]; });
  // The channels become a spatial axis, for a window to slide along.
  const Window window = {{.size = size, .pad_before = (size - 1) / 2, .pad_after = size / 2}, {}};
  const ValueId sums =
      n.pool(n.reshape(squares, {shape[0], 1, shape[1], product(sub_shape(shape, 2))}), {Reduction::kSum, window});
  const double alpha = n.real("alpha", 1e-4F) / static_cast<double>(size), beta = n.real("beta", 0.75F);
  n.set_output(n.elementwise({x, n.reshape(sums, shape)}, [&](Exprs e) {
    return e[0] / apply(ScalarOp::kPower, e[1].like(n.real("bias", 1)) + e[1].like(alpha) * e[1], e[1].like(beta));
  }));
}

}  // namespace

Operators normalization_operators() {
  static constexpr Operator kRows[] = {
      {"BatchNormalization", 7, lower_batch_normalization},
      {"GroupNormalization", 18, lower_group_normalization},
      {"InstanceNormalization", 6, lower_instance_normalization},
      {"LRN", 1, lower_lrn},
      {"LayerNormalization", 1, lower_layer_normalization},
      {"LpNormalization", 1, lower_lp_normalization},
      {"MeanVarianceNormalization", 9, lower_mean_variance_normalization},
      {"RMSNormalization", 23, lower_rms_normalization},
      {"SimplifiedLayerNormalization", 1, lower_rms_normalization, "ONNX Runtime's name for RMSNormalization."},
  };
  return kRows;
}

}  // namespace tenon::onnx
