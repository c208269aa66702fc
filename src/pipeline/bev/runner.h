// Runs a whole BEVFusion network, wherever it lives.
#pragma once

#include "pipeline/bev/geometry.h"
#include "pipeline/placement.h"
#include "runtime/faults.h"

namespace tenon {

/// A completed frame of the right size, and how the network sees it.
struct PlacedImage {
  Frame frame;
  Placement placement;
};

/// One entry for each run.
struct BevSamples {
  std::vector<double> network_ms;
  std::array<std::vector<double>, kBevStageNames.size()> stage_ms;
  std::vector<BevLayer> layers;  ///< These are medians.
};

class BevRunner {
 public:
  virtual ~BevRunner() = default;

  /// For the runs from now on.
  virtual void set_geometry(const BevGeometry& geometry) = 0;
  /// `points` are floats that fit the network's input, and may have any shape if there are none. Gives its outputs.
  virtual TensorMap run(const Tensor& points, std::span<const PlacedImage> images) = 0;
  /// Repeats the last run, whose images must still be there.
  virtual BevSamples time(int iterations) = 0;
};

std::unique_ptr<BevRunner> gpu_bev_runner(const Engine& engine);

struct BevFusionAccess {
  /// Gives an engine on which the frame does not overflow so, if it can.
  using Widener = std::function<std::optional<Engine>(const Overflow& overflow, const BevFrame& frame)>;

  static BevFusion make(const Engine& engine, Widener widen);
  /// For a runner that has no engine.
  static BevFusion make(BevDescription network, std::unique_ptr<BevRunner> runner);
};

}  // namespace tenon
