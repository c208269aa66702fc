// What the kernels' cases are written with.
#pragma once

#include <cmath>

#include "ir/builder.h"
#include "kernels/cases.h"
#include "kernels/task/view.h"
#include "passes/passes.h"

namespace tenon::testing {

/// Floats are multiples of `unit`, from `low` to `high` times it.
inline Tensor exact_values(DType dtype, const std::vector<int64_t>& shape, uint64_t seed, float unit, int low = -2,
                           int high = 2) {
  if (!is_float(dtype)) return random_tensor(dtype, shape, seed, is_unsigned(dtype) ? 0 : -3, 3);
  Tensor values = convert(random_tensor(DType::kI8, shape, seed, low, high), DType::kF32);
  for (float& value : values.elements<float>()) value *= unit;
  return convert(values, dtype);
}

/// Zeros all but a random two, or fewer, of each four along `axis`.
inline Tensor two_of_four(const Tensor& dense, int axis) {
  Tensor thinned = convert(convert(dense, DType::kF64), DType::kF32);
  const Tensor draws = random_tensor(DType::kU8, dense.shape(), 7, 0, 15);
  int64_t stride = 1;
  for (int inner = axis + 1; inner < dense.rank(); ++inner) stride *= dense.shape()[inner];
  for (int64_t i = 0; i < dense.count(); ++i) {
    const int64_t place = i / stride % dense.shape()[axis] % 4, draw = draws.elements<uint8_t>()[i - place * stride];
    if (place != draw % 4 && place != draw / 4) thinned.elements<float>()[i] = 0;
  }
  return convert(thinned, dense.dtype());
}

/// A builder that names its ports and makes up its weights.
struct Sketch : Builder {
  DType dtype;
  bool spoilt = false;  ///< The inputs made from now on get a few infinities and NaNs.

  Sketch(Graph& graph, DType dtype) : Builder(graph), dtype(dtype) {}
  ValueId in(const Shape& shape) {
    return input(format("{}{}", spoilt ? kSpoilt : "x", graph().inputs.size()), dtype, shape);
  }
  void out(ValueId value) { output(format("y{}", graph().outputs.size()), value); }
  ValueId weights(const std::vector<int64_t>& shape) {
    return constant(exact_values(dtype, shape, graph().values.size(), 0.125F));
  }
  Shape shape_of(ValueId value) { return graph()[value].shape; }

  // Ports with the channels last need no copy, so the kernel under test touches the guarded buffers itself.
  ValueId image(const Shape& shape) {
    const int rank = static_cast<int>(shape.size());
    std::vector<int> perm = axis_range(0, rank - 1);
    perm.insert(perm.begin() + 1, rank - 1);
    return transpose(in(transposed({.shape = shape, .strides = shape}, channels_last(rank)).shape), perm);
  }
  void image_out(ValueId value) { out(transpose(value, channels_last(graph()[value].rank()))); }

  ValueId convolve(ValueId x, int64_t filters, const Window& window, int64_t groups = 1, bool bias = true) {
    std::vector<int64_t> shape = {filters, shape_of(x)[1].constant() / groups};
    for (const WindowAxis& axis : window) shape.push_back(axis.size);
    return conv(x, weights(shape), bias ? std::optional(weights({filters})) : std::nullopt, {window, groups});
  }
  /// A mask that hides keys at both ends, by the sequence: none of the first one's, and all of the fifth one's.
  ValueId padding(int64_t sequences, int64_t keys) {
    Tensor mask(DType::kF32, {sequences, 1, 1, keys});
    for (int64_t i = 0; i < mask.count(); ++i) {
      const int64_t sequence = i / keys, from = sequence % 3 == 2 ? keys / 3 : 0, end = keys - sequence % 5 * keys / 4;
      mask.elements<float>()[i] = i % keys >= from && i % keys < end ? 0 : -INFINITY;
    }
    return constant(convert(mask, dtype));
  }
  /// Its results are few multiples of a sixteenth, so that the sums of every layer after it stay exact.
  ValueId capped(ValueId x) {
    return elementwise({x}, [](auto v) { return min(max(v[0], v[0].like(0)), v[0].like(0.75)); });
  }
  /// A batch norm and a ReLU.
  ValueId pre_activated(ValueId x) {
    const int64_t channels = shape_of(x)[1].constant();
    return elementwise({x, weights({1, channels, 1, 1}), weights({1, channels, 1, 1})},
                       [](auto v) { return max(v[0] * v[1] + v[2], v[0].like(0)); });
  }
  ValueId relu(ValueId x) {
    return elementwise({x}, [](auto v) { return max(v[0], v[0].like(0)); });
  }
  ValueId plus(ValueId a, ValueId b) {
    return elementwise({a, b}, [](auto v) { return v[0] + v[1]; });
  }
};

inline Window square(int64_t size, int64_t stride = 1, int64_t dilation = 1, size_t axes = 2) {
  return Window(axes, {size, stride, dilation, size / 2 * dilation, size / 2 * dilation});
}

class Cases {
 public:
  explicit Cases(Precision precision = Precision::kTf32) : precision_(precision) {}

  void add(const std::string& name, DType dtype, const std::function<void(Sketch&)>& draw) {
    add_as_drawn(name, dtype, [&](Sketch& sketch) { draw(sketch), optimize(sketch.graph()); });
  }
  void add_as_drawn(const std::string& name, DType dtype, const std::function<void(Sketch&)>& draw) {
    Case& added = cases_.emplace_back(Case{format("{} ({})", name, name_of(dtype))});
    Sketch sketch(added.graph, dtype);
    draw(sketch);
    apply_precision(added.graph, precision_);
  }
  std::vector<Case> take() { return std::move(cases_); }

 private:
  Precision precision_;
  std::vector<Case> cases_;
};

}  // namespace tenon::testing
