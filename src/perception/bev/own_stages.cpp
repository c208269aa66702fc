#include "perception/bev/own_stages.h"

#include <cmath>
#include <numbers>

#include "pipeline/bev/settings.h"

namespace tenon {
namespace {

// No lidar sees so far. A stray point from there would overflow the camera backbone's 16 bits.
constexpr double kDeepestMetres = 1000;
constexpr double kLeastDepthMetres = 1e-5;

Expr real(double value) { return Expr::constant(DType::kF32, value); }

StageGraph make_stage(const std::string& name, const std::function<void(Builder&)>& draw) {
  StageGraph stage = {name};
  Builder builder(stage.graph);
  builder.set_origins({name});
  draw(builder);
  return stage;
}

ValueId input_from(Builder& builder, const StageGraph& source, const std::string& name) {
  return builder.input(name, source.port(name).dtype, source.port(name).shape);
}

/// For a map over [cameras, points] whose first inputs are the points and the projections.
Expr projected(int row) {
  const auto factor = [&](int column) {
    return Expr::fetch(1, DType::kF32, {Expr::index(0), Expr::integer(row), Expr::integer(column)});
  };
  const auto place = [](int axis) { return Expr::fetch(0, DType::kF32, {Expr::index(1), Expr::integer(axis)}); };
  return factor(0) * place(0) + factor(1) * place(1) + factor(2) * place(2) + factor(3);
}

Expr depth_of_point() { return max(projected(2), real(kLeastDepthMetres)); }

/// For that map with the count as its third input. One past the last pixel stands for none.
Expr pixel_of_point(const BevDescription& network) {
  const BevSettings& settings = network.settings;
  const auto int32 = [](int64_t value) { return Expr::integer(value, DType::kI32); };
  const Expr count = Expr::fetch(2, DType::kI32, {Expr::integer(0)}), depth = depth_of_point();
  Expr pixel = int32(0), inside = (cast(Expr::index(1), DType::kI32) < count) & (depth <= real(kDeepestMetres));
  for (const int axis : {1, 0}) {
    const Expr place = projected(axis) / depth * real(settings.image_scale) - real(settings.image_crop[axis]);
    inside = inside & (real(0) <= place) & (place < real(network.view_size[axis]));
    pixel = pixel * int32(network.view_size[axis]) + cast(place, DType::kI32);
  }
  return select(inside, pixel, int32(int64_t{network.view_size[0]} * network.view_size[1]));
}

Expr angle_of(const Expr& sine, const Expr& cosine) {
  const Expr rise = apply(ScalarOp::kAbs, sine);
  const Expr acute = select(rise <= real(0), real(0), apply(ScalarOp::kAtan, rise / apply(ScalarOp::kAbs, cosine)));
  const Expr upper = select(cosine < real(0), real(std::numbers::pi) - acute, acute);
  return select(sine < real(0), -upper, upper);
}

}  // namespace

ValueId add_network_input(Builder& builder, const BevDescription& network, BevInput input) {
  const Port port = network.inputs()[input];
  return builder.input(port.name, port.dtype, port.shape);
}

StageGraph preprocess_stage(const BevDescription& network, DType dtype) {
  return make_stage("preprocess", [&](Builder& b) {
    const auto [width, height] = network.view_size;
    const ValueId images =
        b.add(Resample{}, {add_network_input(b, network, kBevFrames)}, dtype, {network.cameras(), 3, height, width});
    b.output("img", b.reshape(images, {1, network.cameras(), 3, height, width}));
  });
}

StageGraph depth_stage(const BevDescription& network, DType dtype) {
  return make_stage("depth", [&](Builder& b) {
    const auto [width, height] = network.view_size;
    const ValueId points = add_network_input(b, network, kBevPoints);
    const ValueId projections = add_network_input(b, network, kBevProjections);
    const ValueId count = add_network_input(b, network, kBevPointCount);
    const Shape pairs = {network.cameras(), network.settings.max_points};
    const Shape pixels = {network.cameras(), int64_t{width} * height};
    const ValueId places = b.add(Map{pixel_of_point(network)}, {points, projections, count}, DType::kI32, pairs);
    const ValueId depths = b.add(Map{depth_of_point()}, {points, projections}, DType::kF32, pairs);
    // The least of a pixel's depths is the same in whatever order they come.
    const ValueId nearest =
        b.scatter(b.add(Map{real(HUGE_VAL)}, {}, DType::kF32, pixels), places, depths, {1, Reduction::kMin});
    const Expr depth = Expr::input(0, DType::kF32);
    const ValueId image = b.add(Map{select(depth < real(HUGE_VAL), depth, real(0))}, {nearest}, dtype, pixels);
    b.output("depth", b.reshape(image, {1, network.cameras(), 1, height, width}));
  });
}

StageGraph pool_stage(const BevDescription& network, const StageGraph& camera, DType dtype) {
  return make_stage("pool", [&](Builder& b) {
    const ValueId features = input_from(b, camera, "camera_feature");
    const ValueId weights = input_from(b, camera, "camera_depth_weights");
    const Dim channels = b.graph()[features].shape[3], pixels = network.feature_pixels();
    const std::array<int64_t, 3> grid = pool_grid(network.settings);
    const std::vector<ValueId> inputs = {
        b.reshape(features, {pixels, channels}),
        b.reshape(b.transpose(weights, {0, 2, 3, 1}), {pixels, depth_bins(network.settings)}),
        add_network_input(b, network, kBevPoolTerms), add_network_input(b, network, kBevPoolRuns)};
    const ValueId sums = b.add(SumRuns{}, inputs, dtype, {grid[0] * grid[1], channels});
    b.output("feat_in", b.transpose(b.reshape(sums, {1, grid[0], grid[1], channels}), {0, 3, 1, 2}));
  });
}

StageGraph decode_stage(const BevDescription& network, const StageGraph& head) {
  return make_stage("decode", [&](Builder& b) {
    enum Input : uint8_t { kReg, kHeight, kDim, kVel, kRot, kScore, kLabel, kOrder };
    std::vector<ValueId> inputs;
    for (const char* name : {"reg", "height", "dim", "vel", "rot"}) inputs.push_back(input_from(b, head, name));
    const ValueId scores = input_from(b, head, "score");
    const Dim proposals = b.graph()[scores].shape[2];
    inputs.push_back(b.reduce(scores, Reduction::kMax, {1}));
    inputs.push_back(b.sort(scores, {.axis = 1, .descending = true}, 1));
    inputs.push_back(b.sort(inputs[kScore], {.axis = 2, .descending = true}, proposals));

    const Expr zero = Expr::integer(0), proposal = Expr::fetch(kOrder, DType::kI64, {zero, zero, Expr::index(0)});
    const auto at = [&](Input input, int row = 0) {
      return cast(Expr::fetch(input, b.graph()[inputs[input]].dtype, {zero, Expr::integer(row), proposal}),
                  DType::kF32);
    };
    const BevSettings& settings = network.settings;
    const auto place = [&](int axis) {
      return at(kReg, axis) * real(1.0 * settings.head_stride * settings.voxel_size[axis]) +
             real(settings.point_minimum[axis]);
    };
    const auto size = [&](int axis) { return apply(ScalarOp::kExp, at(kDim, axis)); };
    const std::array<Expr, kBoxNumbers> numbers = {
        place(0),    place(1),    at(kHeight) - size(2) * real(0.5),  size(0),    size(1),   size(2),
        at(kVel, 0), at(kVel, 1), angle_of(at(kRot, 0), at(kRot, 1)), at(kScore), at(kLabel)};
    Expr number = numbers[0];
    for (int i = 1; i < kBoxNumbers; ++i) number = select(Expr::integer(i) <= Expr::index(1), numbers[i], number);
    b.output(std::string(kBoxesOutput), b.add(Map{number}, inputs, DType::kF32, {proposals, kBoxNumbers}));
  });
}

}  // namespace tenon
