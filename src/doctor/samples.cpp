#include "doctor/samples.h"

#include <algorithm>
#include <cstring>

#include "base/frame_descriptor.h"
#include "ir/plugin_kernel.h"
#include "ir/quantization.h"
#include "ir/voxels.h"
#include "passes/passes.h"

namespace tenon::doctor {
namespace {

Tensor few_multiples(float unit, DType dtype, const std::vector<int64_t>& shape, uint64_t seed) {
  if (!is_float(dtype)) return random_tensor(dtype, shape, seed, is_unsigned(dtype) ? 0 : -3, 3);
  Tensor values = convert(random_tensor(DType::kI8, shape, seed, -2, 2), DType::kF32);
  for (float& value : values.elements<float>()) value *= unit;
  return convert(values, dtype);
}

Window square_window(int64_t size, int64_t stride = 1, size_t axes = 2) {
  return Window(axes, {size, stride, 1, size / 2, size / 2});
}

/// A builder that names its ports and makes up its data.
class Draft : public SparseBuilder {
 public:
  Draft(KernelSample& sample, DType dtype) : SparseBuilder(sample.graph), sample_(sample), dtype_(dtype) {}

  DType dtype() const { return dtype_; }
  Shape shape_of(ValueId value) { return graph()[value].shape; }
  ValueId in(const Tensor& data) {
    const std::string name = format("x{}", sample_.inputs.size());
    sample_.inputs[name] = data;
    return input(name, data.dtype(), to_shape(data.shape()));
  }
  ValueId data(const std::vector<int64_t>& shape) { return in(few_multiples(0.5F, dtype_, shape, seed_++)); }
  ValueId integers(const std::vector<int64_t>& shape, int least, int most) {
    return in(random_tensor(DType::kI32, shape, seed_++, least, most));
  }
  ValueId weights(const std::vector<int64_t>& shape) { return constant(few_multiples(0.125F, dtype_, shape, seed_++)); }
  ValueId number(DType dtype, double value) { return constant(tensor_from_doubles(dtype, {}, {&value, 1})); }
  void out(ValueId value) { output(format("y{}", graph().outputs.size()), value); }

  // With the channels last at the ports, no copy stands between those and the kernel.
  ValueId image(int64_t channels, int64_t side, int64_t batch = 2) {
    return transpose(data({batch, side, side, channels}), {0, 3, 1, 2});
  }
  void image_out(ValueId value) { out(transpose(value, {0, 2, 3, 1})); }

  ValueId convolve(ValueId x, int64_t filters, int64_t size, int64_t stride = 1, int64_t groups = 1) {
    const ValueId filter = weights({filters, shape_of(x)[1].constant() / groups, size, size});
    return conv(x, filter, weights({filters}), {square_window(size, stride), groups});
  }
  /// Its results are few, so that the sums of the next layer stay exact.
  ValueId clip(ValueId x) {
    return elementwise({x}, [](auto v) { return min(max(v[0], v[0].like(0)), v[0].like(0.75)); });
  }

 private:
  KernelSample& sample_;
  DType dtype_;
  uint64_t seed_ = 1;
};

/// A 3x3 convolution, scaled if its operands have 8 bits. With `is_pruned`, two of every four weights are zero.
void draw_convolution(Draft& d, bool is_pruned) {
  constexpr int64_t kChannels = 64, kFilters = 128, kSide = 13, kTaps = 9;
  Tensor filter = few_multiples(0.125F, is_float(d.dtype()) ? d.dtype() : DType::kI8, {kFilters, kChannels, 3, 3}, 99);
  const int size = size_of(d.dtype());
  for (int64_t i = 0; is_pruned && i < filter.count(); ++i)
    if ((i / kTaps + i / (4 * kTaps)) % 4 < 2) std::memset(filter.data() + i * size, 0, size);
  std::vector<ValueId> inputs = {d.image(kChannels, kSide), d.constant(filter)};
  for (int part = 0; size == 1 && part < 2; ++part)
    inputs.push_back(d.constant(few_multiples(0.125F, DType::kF32, {kFilters}, part)));
  d.image_out(d.add(Conv{square_window(3)}, inputs, size == 1 ? DType::kF32 : d.dtype(), {2, kFilters, kSide, kSide}));
}

void draw_scaled_inverted_residual(Draft& d) {
  ValueId x = d.image(16, 19);
  for (const auto& [filters, size, groups] : {std::array<int64_t, 3>{96, 1, 1}, {96, 3, 96}, {32, 1, 1}}) {
    const std::vector<int64_t> shape = {filters, d.shape_of(x)[1].constant() / groups, size, size};
    const ValueId terms = d.constant(few_multiples(0.125F, DType::kF32, {filters}, size));
    const ValueId sums = d.add(Conv{square_window(size), groups},
                               {x, d.constant(few_multiples(1, DType::kI8, shape, size)), terms, terms}, DType::kF32,
                               {2, filters, 19, 19});
    x = d.add(Map{nearest(Expr::input(0, DType::kF32), d.dtype())}, {sums}, d.dtype(), d.shape_of(sums));
  }
  d.image_out(x);
}

void draw_projected_attention(Draft& d) {
  const ValueId projected = d.matmul(d.data({3, 50, 64}), d.weights({64, 384}));
  const ValueId heads = d.transpose(d.reshape(projected, {3, 50, 6, 64}), {0, 2, 1, 3});
  const auto third = [&](int i) { return d.slice(heads, 1, 2 * i, 2); };
  d.out(d.transpose(d.attention(third(0), third(1), third(2), {}, {0.125}), {0, 2, 1, 3}));
}

/// Its state is rounded to quarters and wraps around, so that every step's sums stay exact.
void draw_recurrent(Draft& d) {
  constexpr int64_t kUnits = 256;
  const auto cell = [](int index) { return Expr::input(index, DType::kF32); };
  const Expr total = cell(0) + cell(1) + cell(2) + cell(3) + cell(4);
  const Expr whole = apply(ScalarOp::kFloor, total * total.like(16));
  const Expr next =
      (whole - apply(ScalarOp::kFloor, whole * total.like(0.125)) * total.like(8) - total.like(4)) * total.like(0.25);
  const std::vector<ValueId> inputs = {d.weights({1, 2 * kUnits, kUnits}), d.data({5, 3, 1, 2 * kUnits}),
                                       d.integers({3}, 3, 5), d.data({3, 1, kUnits})};
  d.out(d.add(Recur{{{2, {next}}}}, inputs, d.dtype(), {6, 3, 1, kUnits}));
}

void draw_scatters(Draft& d) {
  const ValueId data = d.data({100}), places = d.integers({20000}, 0, 99);
  const ValueId updates = d.cast(d.integers({20000}, -999, 999), DType::kF32);
  d.out(d.scatter(data, places, updates, {0, Reduction::kSum}));
  d.out(d.scatter(data, places, updates, {0, Reduction::kMax}));
}

void draw_lidar(Draft& d) {
  constexpr int64_t kPoints = 600;
  const VoxelSettings settings = {{-8, -8, -2}, {8, 8, 2}, {1, 1, 1}, 1, 1000, 400};
  const ValueId points = d.cast(d.integers({kPoints, 8}, -3, 3), DType::kF32);
  const ValueId count = d.integers({1}, kPoints, kPoints);
  SparseTensor x = voxelize(d, points, count, settings, {{16, 16, 4}}, false).tensor;
  x.features = d.cast(x.features, d.dtype());
  const SparseLayer layer = {SparseLayer::Kind::kRegular, square_window(3, 2, 3), "down", 1000};
  const ValueId filter = d.weights({32, 3, 3, 3, 8});
  d.out(d.to_dense(d.SparseBuilder::convolve(x, filter, d.weights({32}), layer)));
  d.output(std::string(kSparseStatusOutput), d.status());
}

void draw_sums_of_runs(Draft& d) {
  constexpr int64_t kRuns = 9, kLength = 37;
  std::vector<int64_t> runs;
  for (int64_t run = 0; run < kRuns; ++run) runs.insert(runs.end(), {run, run * kLength, run * (kLength + 1), 0});
  const std::vector<ValueId> inputs = {d.data({29, 80}), d.data({29, 7}), d.integers({kRuns * kLength}, 0, 29 * 7 - 1),
                                       d.in(tensor_from_integers(DType::kI32, {kRuns, 4}, runs))};
  d.out(d.add(SumRuns{}, inputs, d.dtype(), {kRuns, 80}));
}

void draw_suppression(Draft& d) {
  constexpr int64_t kBoxes = 300;
  const std::vector<ValueId> inputs = {d.cast(d.integers({2, kBoxes, 4}, 0, 60), DType::kF32),
                                       d.cast(d.integers({2, kBoxes, 1}, 0, 999), DType::kF32),
                                       d.integers({2, kBoxes}, -1, 2),
                                       d.number(DType::kF32, 0.45),
                                       d.number(DType::kI64, 100),
                                       d.number(DType::kBool, 0)};
  d.out(d.add(Suppress{}, inputs, DType::kI64, {2, 100}));
}

void draw_regions(Draft& d) {
  const std::vector<ValueId> inputs = {d.image(16, 19), d.cast(d.integers({9, 4}, -4, 40), DType::kF32),
                                       d.integers({9}, 0, 1)};
  d.out(d.add(PoolRegions{.scale = 0.5, .centred = true}, inputs, d.dtype(), {9, 16, 2, 2}));
}

void draw_resize(Draft& d, std::span<std::byte, kSamplePictureBytes> picture) {
  constexpr int kSide = 24, kResized = 16;
  constexpr long long kStep = 3LL << (resample::kMatrixBits - 1);
  std::memcpy(picture.data(), random_tensor(DType::kU8, {kSamplePictureBytes}, 1, 0, 255).data(), picture.size());
  const resample::FrameDescriptor frame = {.pixels = reinterpret_cast<uintptr_t>(picture.data()),
                                           .pitch_bytes = 3LL * kSide,
                                           .width = kSide,
                                           .height = kSide,
                                           .format = resample::kRgb,
                                           .sampling = resample::kResizeLinear,
                                           .right = kResized,
                                           .bottom = kResized,
                                           .matrix = {kStep, 0, 0, 0, kStep, 0},
                                           .scale = {0.5, 1, 2}};
  Tensor words(DType::kI64, {1, resample::kDescriptorWords});
  std::memcpy(words.data(), &frame, sizeof frame);
  d.out(d.add(Resample{}, {d.in(words)}, d.dtype(), {1, 3, kResized, kResized}));
}

void draw_plugin(Draft& d) {
  const auto on_host = [] { return tensor_from_integers(DType::kI32, {4}, std::array<int64_t, 4>{7, 10, 13, 16}); };
  const PluginKernel kernel = {.name = "self-test",
                               .call = "y[threadIdx.x] = 7 + 3 * threadIdx.x;",
                               .outputs = {{"y", DType::kI32, {4}}},
                               .threads = 4,
                               .on_host = on_host};
  d.out(d.add(Custom{std::make_shared<const PluginKernel>(kernel)}, {}, DType::kI32, {4}));
}

}  // namespace

std::vector<KernelSample> kernel_samples(std::span<std::byte, kSamplePictureBytes> picture) {
  using enum DType;
  std::vector<KernelSample> samples;
  const auto add = [&](std::string_view name, DType dtype, const std::function<void(Draft&)>& draw,
                       Precision precision = Precision::kTf32) {
    KernelSample& sample = samples.emplace_back(KernelSample{format("{} in {}", name, name_of(dtype))});
    Draft draft(sample, dtype);
    draw(draft);
    optimize(sample.graph);
    apply_precision(sample.graph, precision);
  };
  for (const DType dtype : {kF16, kBF16, kF32, kI8, kU8, kF8E4M3})
    add("a convolution", dtype, [](Draft& d) { draw_convolution(d, false); });
  add("an exact convolution", kF32, [](Draft& d) { draw_convolution(d, false); }, Precision::kFp32);
  for (const DType dtype : {kF16, kU8, kF8E4M3})
    add("a 2:4 convolution", dtype, [](Draft& d) { draw_convolution(d, true); });
  add("a convolution of few channels", kF16, [](Draft& d) { d.image_out(d.convolve(d.image(16, 37), 32, 3)); });
  add("a bottleneck", kF16, [](Draft& d) {
    const ValueId narrow = d.clip(d.convolve(d.image(32, 13), 32, 3));
    d.image_out(d.convolve(d.clip(d.convolve(narrow, 128, 1)), 32, 1));
  });
  add("a grouped convolution", kF16, [](Draft& d) { d.image_out(d.convolve(d.image(64, 19), 64, 3, 1, 16)); });
  add("a stem and a pool", kF16, [](Draft& d) {
    const ValueId sums = d.convolve(d.data({2, 3, 64, 64}), 64, 7, 2);
    const ValueId active = d.elementwise({sums}, [](auto v) { return max(v[0], v[0].like(0)); });
    d.image_out(d.pool(active, {Reduction::kMax, square_window(3, 2)}));
  });
  add("a convolution and a pool", kF16,
      [](Draft& d) { d.image_out(d.pool(d.convolve(d.image(16, 19), 32, 3), {Reduction::kMax, Window(2, {2, 2})})); });
  add("a large depthwise filter", kF16, [](Draft& d) { d.image_out(d.convolve(d.image(16, 19), 16, 7, 1, 16)); });
  add("a depthwise layer and a norm", kF16, [](Draft& d) {
    d.out(d.norm(d.transpose(d.convolve(d.image(64, 9), 64, 3, 1, 64), {0, 2, 3, 1}), {{3}, 1e-5}));
  });
  add("a stem and the layer after it", kF16,
      [](Draft& d) { d.image_out(d.convolve(d.clip(d.convolve(d.data({2, 3, 64, 64}), 16, 3, 2)), 32, 3, 2)); });
  add("two convolutions of few channels", kF16,
      [](Draft& d) { d.image_out(d.convolve(d.clip(d.convolve(d.image(32, 19), 32, 3)), 32, 3)); });
  add("an inverted residual", kF16, [](Draft& d) {
    const ValueId wide = d.clip(d.convolve(d.image(16, 19), 96, 1));
    d.image_out(d.convolve(d.clip(d.convolve(wide, 96, 3, 1, 96)), 24, 1));
  });
  add("a squeeze and its gate", kF16, [](Draft& d) {
    const ValueId x = d.image(64, 8), narrow = d.clip(d.convolve(d.reduce(x, Reduction::kMean, {2, 3}), 16, 1));
    d.image_out(d.elementwise({x, d.clip(d.convolve(narrow, 64, 1))}, [](auto v) { return v[0] * v[1]; }));
  });
  add("a cascade of pools", kF16, [](Draft& d) {
    std::vector<ValueId> parts = {d.image(16, 13)};
    for (int i = 0; i < 3; ++i) parts.push_back(d.pool(parts.back(), {Reduction::kMax, square_window(3)}));
    d.image_out(d.concat({parts[1], parts[2], parts[3]}, 1));
  });
  add("a map and a 1x1", kF16, [](Draft& d) { d.image_out(d.convolve(d.clip(d.image(96, 13)), 48, 1)); });
  add("an inverted residual", kU8, draw_scaled_inverted_residual);
  add("a map and a stem", kF16, [](Draft& d) { d.image_out(d.convolve(d.clip(d.data({2, 3, 32, 32})), 16, 3, 2)); });
  add("a convolution with two outputs", kF16, [](Draft& d) {
    const ValueId sums = d.convolve(d.image(64, 13), 64, 1);
    d.image_out(sums), d.image_out(d.clip(sums));
  });
  const auto product = [](int64_t rows, int64_t depth, int64_t columns) {
    return [=](Draft& d) {
      const ValueId x = d.data({rows, depth});
      d.out(d.matmul(x, d.weights({depth, columns})));
    };
  };
  add("a product of few rows", kF16, product(3, 1024, 200));
  add("a product of many tiles", kF16, product(20000, 32, 128));
  add("a product and a norm", kF16, [](Draft& d) {
    const ValueId x = d.data({200, 64});
    d.out(d.norm(d.matmul(x, d.weights({64, 256})), {{1}, 1e-5}));
  });
  const auto attention = [](int64_t queries) {
    return [=](Draft& d) {
      const ValueId q = d.data({2, 3, queries, 64}), k = d.data({2, 3, 150, 64}), v = d.data({2, 3, 150, 64});
      d.out(d.attention(q, k, v, {}, {0.125}));
    };
  };
  add("attention", kF16, attention(150));
  add("attention for one token", kF16, attention(1));
  add("a projection and attention", kF16, draw_projected_attention);
  add("a recurrent layer", kF16, draw_recurrent);
  add("a sum", kF32, [](Draft& d) { d.out(d.reduce(d.data({9, 1000}), Reduction::kSum, {1})); });
  add("a softmax", kF32, [](Draft& d) { d.out(d.softmax(d.data({9, 1000}), 1)); });
  add("a softmax and its sum", kF32, [](Draft& d) {
    const ValueId weights = d.softmax(d.data({300, 16}), 1);
    d.out(
        d.reduce(d.elementwise({weights, d.weights({16})}, [](auto v) { return v[0] * v[1]; }), Reduction::kSum, {1}));
  });
  add("a norm", kF32, [](Draft& d) { d.out(d.norm(d.data({9, 768}), {{1}, 1e-5})); });
  add("a norm of large maps", kF16, [](Draft& d) { d.out(d.norm(d.data({1, 4, 256, 256}), {{2, 3}, 1e-5})); });
  add("a transpose", kF16, [](Draft& d) { d.out(d.transpose(d.data({3, 136, 72}), {0, 2, 1})); });
  add("a scan", kF32, [](Draft& d) { d.out(d.scan(d.data({100000}), {})); });
  add("a sort", kF32, [](Draft& d) { d.out(d.sort(d.data({5000}), {}, 5000)); });
  add("a top-k", kF32, [](Draft& d) { d.out(d.sort(d.data({4, 700}), {1, true}, 3)); });
  add("a top-k of many", kF32, [](Draft& d) { d.out(d.sort(d.data({2, 3000}), {1, true}, 100)); });
  add("scatters", kF32, draw_scatters);
  add("a lidar's layer", kF16, draw_lidar);
  add("sums of runs", kF16, draw_sums_of_runs);
  add("suppression", kF32, draw_suppression);
  add("regions", kF32, draw_regions);
  add("a resize", kF32, [&](Draft& d) { draw_resize(d, picture); });
  add("a plugin", kI32, draw_plugin);
  return samples;
}

KernelSample small_network() {
  KernelSample sample = {"16 3x3 convolutions of 64 channels on 8 images of 56x56, in fp16"};
  Draft d(sample, DType::kF16);
  ValueId x = d.image(64, 56, 8);
  for (int block = 0; block < 8; ++block) {
    const ValueId y = d.convolve(d.clip(d.convolve(x, 64, 3)), 64, 3);
    x = d.clip(d.elementwise({x, y}, [](auto v) { return v[0] + v[1]; }));
  }
  d.image_out(x);
  return sample;
}

}  // namespace tenon::doctor
