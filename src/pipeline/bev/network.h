// What the compiler and the runner agree on about a whole BEVFusion network: its ports, and what its engine saves.
#pragma once

#include "runtime/executor.h"
#include "tenon/bevfusion.h"

namespace tenon {

/// Each origin of the network's nodes is one of these, or starts with one and a slash.
constexpr std::array<std::string_view, 10> kBevStageNames = {"voxelize", "lidar",      "preprocess", "depth", "camera",
                                                             "pool",     "vtransform", "fuser",      "head",  "decode"};
/// The place of a node's or a step's stage among those.
size_t stage_of_origins(const std::vector<std::string>& origins);

/// The places of the network's inputs. The last three change only with the calibration.
enum BevInput : uint8_t {
  kBevPoints,       ///< float32[max_points, columns]
  kBevPointCount,   ///< int32[1]
  kBevFrames,       ///< A Resample's descriptor for each camera.
  kBevProjections,  ///< float32[cameras, 3, 4], from the lidar's frame to a whole image's pixels.
  kBevPoolTerms,    ///< Of a SumRuns, whose rows are the features' pixels and whose weights are their depth bins.
  kBevPoolRuns,
};

// Its outputs are these two, those of base/sparse_status.h, and any that BevResult::stages holds.
constexpr std::string_view kPointsLeftOutOutput = "points_left_out";
/// float32[proposals, kBoxNumbers], the best first: the members of a Box3d.
constexpr std::string_view kBoxesOutput = "boxes";
constexpr int kBoxNumbers = 11;
/// Those of the kept tensors that have rows past the count of voxels.
constexpr std::string_view kKeptVoxels = "voxels", kKeptCoordinates = "coordinates";

/// The settings, and what the models add to them.
struct BevDescription {
  BevSettings settings;
  int point_columns = 0;
  std::array<int, 2> view_size = {};     ///< The width and the height of the camera backbone's images...
  std::array<int, 2> feature_size = {};  ///< ...and of its features.
  std::vector<BevStage> stages;

  int64_t cameras() const { return std::ssize(settings.cameras); }
  /// Of all cameras' features.
  int64_t feature_pixels() const { return cameras() * feature_size[0] * feature_size[1]; }
  std::vector<Port> inputs() const;
};

Settings save_bev_description(const BevDescription& description);
/// Throws kInvalidArgument for another kind of engine, and kInvalidFile if it does not describe `signature`.
BevDescription load_bev_description(const Settings& saved, const Signature& signature);

}  // namespace tenon
