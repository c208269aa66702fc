#include "tenon/bevfusion.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/index_fault.h"
#include "base/sparse_status.h"
#include "base/tensor.h"
#include "pipeline/bev/runner.h"
#include "pipeline/stopwatch.h"
#include "runtime/engine.h"
#include "runtime/timing.h"

namespace tenon {

// A nested type would be exported with its class.
struct __attribute__((visibility("hidden"))) BevFusion::State {
  BevDescription network;
  std::unique_ptr<BevRunner> runner;
  std::optional<Engine> engine;
  std::vector<CameraCalibration> calibration;  ///< That whose geometry the runner has, if any.
  BevFusionAccess::Widener widen;              ///< May be empty.
};

namespace {

void check_points(const Tensor& points, const BevDescription& network) {
  if (points.count() == 0) return;
  if ((points.dtype() != DType::kF32 && points.dtype() != DType::kF16) || points.rank() != 2 ||
      points.shape()[1] != network.point_columns)
    fail(ErrorCode::kInvalidArgument, "the points are {}, and the lidar backbone takes float32 or float16 [N, {}]",
         describe(points), network.point_columns);
  if (points.shape()[0] > network.settings.max_points)
    fail(ErrorCode::kInvalidArgument,
         "the cloud has {} points, and there is room for {}. Raise max_points in the settings, or use fewer sweeps",
         points.shape()[0], network.settings.max_points);
}

Placement place_view(Frame frame, const BevDescription& network) {
  const BevSettings& settings = network.settings;
  const double step = 1.0 / settings.image_scale;
  frame.warp = Affine{{step, 0, settings.image_crop[0] * step, 0, step, settings.image_crop[1] * step}};
  const int height = network.view_size[1];
  Placement placement = place(frame, {.crop = {height, network.view_size[0]},
                                      .scale = 1.0 / 255,
                                      .mean = {settings.image_mean.begin(), settings.image_mean.end()},
                                      .deviation = {settings.image_std.begin(), settings.image_std.end()},
                                      .antialias = false});
  // It is a resize, whose edges repeat, and reads no row that is more than one away from the view.
  placement.descriptor.sampling = resample::kResizeLinear;
  const auto source_row = [&](int row, int margin) {
    return static_cast<int>(std::clamp(placement.to_source(0, row)[1] + margin, 0.0, 1.0 * frame.height));
  };
  const int first = source_row(0, -2);
  placement.rows = {.first = first, .count = source_row(height, 2) - first};
  return placement;
}

std::vector<PlacedImage> place_images(const std::vector<Frame>& images, const BevDescription& network) {
  const BevSettings& settings = network.settings;
  if (std::ssize(images) != network.cameras())
    fail(ErrorCode::kInvalidArgument, "the frame has {} images, and the network needs one from each of {} cameras: {}",
         images.size(), network.cameras(), join(settings.cameras, ", ", quote));
  std::vector<PlacedImage> placed;
  for (size_t i = 0; i < images.size(); ++i) {
    const Frame& image = images[i];
    const std::string camera = quote(settings.cameras[i]);
    if (image.pixels == nullptr)
      fail(ErrorCode::kInvalidArgument, "the frame has no image from camera {}, and the network needs one", camera);
    if (image.width != settings.image_size[0] || image.height != settings.image_size[1])
      fail(ErrorCode::kInvalidArgument,
           "the image from camera {} is {} by {} pixels, and the setting image_size is [{}]. Give the whole image that "
           "the intrinsics are for",
           camera, image.width, image.height, join(settings.image_size, ", "));
    if (image.warp) fail(ErrorCode::kInvalidArgument, "the image from camera {} has a warp. Leave it out", camera);
    const Frame frame = completed(image);
    placed.push_back({frame, place_view(frame, network)});
  }
  return placed;
}

std::vector<Box3d> kept_boxes(const Tensor& proposals, const BevSettings& settings) {
  std::vector<Box3d> boxes;
  for (auto rest = proposals.elements<float>(); !rest.empty(); rest = rest.subspan(kBoxNumbers)) {
    const std::span<const float> n = rest.first(kBoxNumbers);
    if (std::ranges::any_of(n, [](float number) { return std::isnan(number); }))
      fail(ErrorCode::kInvalidArgument,
           "the network's boxes are not numbers, so something overflowed. Check the scale of the points' columns after "
           "x, y and z, or use the precision tf32");
    bool is_kept = n[9] >= settings.confidence;
    for (int axis = 0; axis < 3; ++axis)
      is_kept = is_kept && n[axis] >= settings.box_minimum[axis] && n[axis] <= settings.box_maximum[axis];
    const auto label = static_cast<int>(std::clamp(n[10], 0.0F, static_cast<float>(settings.classes.size() - 1)));
    if (is_kept) boxes.push_back({n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8], n[9], label});
  }
  return boxes;
}

void keep_first_rows(Tensor& matrix, int64_t rows) {
  if (matrix.rank() != 2) return;
  Tensor first(matrix.dtype(), {std::min(rows, matrix.shape()[0]), matrix.shape()[1]});
  std::copy_n(matrix.data(), first.size_bytes(), first.data());
  matrix = std::move(first);
}

BevResult result_of(TensorMap outputs, const BevSettings& settings) {
  check_sparse_status(outputs);
  const auto take = [&](std::string_view name) { return outputs.extract(outputs.find(name)).mapped(); };
  take(kSparseStatusOutput);
  BevResult result = {kept_boxes(take(kBoxesOutput), settings), to_integers(take(kPointsLeftOutOutput)).front(),
                      to_integers(take(kActiveSitesOutput))};
  for (const std::string_view name : {kKeptVoxels, kKeptCoordinates})
    if (const auto found = outputs.find(name); found != outputs.end())
      keep_first_rows(found->second, result.active_sites.front());
  result.stages = std::move(outputs);
  return result;
}

std::unique_ptr<BevFusion::State> state_for(const Engine& engine) {
  BevDescription network = load_bev_description(engine.settings(), program_of(engine).signature);
  return std::make_unique<BevFusion::State>(BevFusion::State{std::move(network), gpu_bev_runner(engine), engine});
}

void widen_or_throw(BevFusion::State& state, const Overflow& overflow, const BevFrame& frame) {
  const std::optional<Engine> wider = state.widen ? state.widen(overflow, frame) : std::nullopt;
  if (!wider) {
    throw Overflow(format("{} overflowed: its values passed 65,504, where fp16 ends. Build the engine again from the "
                          "model folder, with this frame as its first (check_frame in Python and C++) and no "
                          "--layer-precision of fp16 there, or with --precision bf16",
                          layer_called(overflow.origins, "")),
                   overflow.origins);
  }
  state.runner = gpu_bev_runner(*wider);
  state.engine = wider;
  state.calibration.clear();
}

}  // namespace

BevFusion BevFusionAccess::make(const Engine& engine, Widener widen) {
  BevFusion network(engine);
  network.state_->widen = std::move(widen);
  return network;
}

BevFusion BevFusionAccess::make(BevDescription network, std::unique_ptr<BevRunner> runner) {
  return BevFusion(std::make_unique<BevFusion::State>(BevFusion::State{std::move(network), std::move(runner)}));
}

BevFusion::BevFusion(const Engine& engine) : state_(state_for(engine)) {}
BevFusion::BevFusion(std::unique_ptr<State> state) : state_(std::move(state)) {}
BevFusion::BevFusion(BevFusion&&) noexcept = default;
BevFusion& BevFusion::operator=(BevFusion&&) noexcept = default;
BevFusion::~BevFusion() = default;

const BevSettings& BevFusion::settings() const { return state_->network.settings; }
const std::vector<BevStage>& BevFusion::stages() const { return state_->network.stages; }
int BevFusion::point_columns() const { return state_->network.point_columns; }
const std::optional<Engine>& BevFusion::engine() const { return state_->engine; }

void BevFusion::set_confidence(float confidence) {
  if (std::isnan(confidence) || confidence < 0 || confidence > 1)
    fail(ErrorCode::kInvalidArgument, "the confidence is from 0 to 1, not {}", confidence);
  state_->network.settings.confidence = confidence;
}

BevResult BevFusion::run(const BevFrame& frame) {
  const BevDescription& network = state_->network;
  check_points(frame.points, network);
  const std::vector<PlacedImage> images = place_images(frame.images, network);
  while (true) {
    if (state_->calibration.empty() || frame.calibration != state_->calibration) {
      const BevGeometry geometry = compute_geometry(network, frame.calibration);
      state_->calibration.clear();
      state_->runner->set_geometry(geometry);
      state_->calibration = frame.calibration;
    }
    try {
      return result_of(state_->runner->run(frame.points, images), network.settings);
    } catch (const Overflow& overflow) {
      widen_or_throw(*state_, overflow, frame);
    }
  }
}

BevTimes BevFusion::time(const BevFrame& frame, int iterations) {
  constexpr int kMostIterations = 100'000;
  if (iterations < 1 || iterations > kMostIterations)
    fail(ErrorCode::kInvalidArgument, "cannot time {} runs. Ask for 1 to {}", iterations, kMostIterations);
  run(frame);
  BevSamples samples = state_->runner->time(iterations);
  std::vector<double> frames_ms;
  for (int i = 0; i < iterations; ++i) {
    const Stopwatch watch;
    run(frame);
    frames_ms.push_back(watch.milliseconds());
  }
  BevTimes times = {stages(), median(samples.network_ms), median(frames_ms), std::move(samples.layers)};
  for (size_t i = 0; i < times.stages.size(); ++i) times.stages[i].median_ms = median(samples.stage_ms[i]);
  return times;
}

}  // namespace tenon
