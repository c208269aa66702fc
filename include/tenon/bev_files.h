// The files around BEVFusion: point clouds and frame folders in, pictures and nuScenes submissions out. Failures are
// thrown as tenon::Error, and a file that is written appears whole or not at all.
#pragma once

#include "tenon/bevfusion.h"

namespace tenon {

/// How a point file with no header is laid out. Each point begins with x, y and z.
enum class PointLayout : uint8_t {
  kNuscenes,  ///< Five float32, ending in an intensity up to 255 and a ring number.
  kKitti,     ///< Four float32, ending in a reflectance up to 1.
  kFloat32,   ///< Five float32, ending in an intensity up to 255 and an age in seconds.
  kFloat16,   ///< The same in float16.
};

/// From "nuscenes", "kitti", "float32" or "float16".
TENON_API PointLayout parse_point_layout(std::string_view name);

struct PointOptions {
  /// By default the only one that the file's size and values fit. It is an error if there are several.
  std::optional<PointLayout> layout;
  int columns = 5;  ///< The network's.
};

/// Floats [N, columns]. A .tensor or .npy file is taken as it is. Otherwise a nuScenes or KITTI point gets the age 0,
/// KITTI's reflectance is multiplied by 255, and a network of four columns gets the file's first four unchanged.
TENON_API Tensor read_points(const std::string& path, const PointOptions& options = {});

/// An earlier turn of the lidar.
struct Sweep {
  Tensor points;
  Matrix4 to_lidar = {};  ///< From its own frame to that of the newest sweep.
  float age_seconds = 0;
};

/// float32 [N, 5]: `points`, which must have no ages yet, and then each sweep, moved into their frame. A sweep's points
/// within a metre of the lidar in both x and y are the vehicle's own, and are left out.
TENON_API Tensor merge_sweeps(const Tensor& points, std::span<const Sweep> sweeps);

/// Reads a frame folder as docs/lidar.md describes it. `points_path` stands in for the folder's own points and
/// sweeps. The frame owns its pixels, which are RGB.
TENON_API BevFrame read_bev_frame(const std::string& folder, const BevSettings& settings,
                                  const PointOptions& options = {}, const std::string& points_path = "");

/// A JPEG of the points from above, between the cameras' views, with the boxes on all of them. The images must be RGB
/// or BGR in host memory.
TENON_API void write_bev_picture(const std::string& path, const BevFrame& frame, std::span<const Box3d> boxes,
                                 const BevSettings& settings);

/// Which of nuScenes' samples a frame is, and where it was taken.
struct NuscenesSample {
  std::string token;
  Matrix4 lidar_to_ego = {};
  Matrix4 ego_to_global = {};
};

/// From a frame folder's token.txt, lidar2ego.tensor and ego2global.tensor.
TENON_API NuscenesSample read_nuscenes_sample(const std::string& folder);

/// A results file for nuScenes' detection benchmark.
class TENON_API NuscenesSubmission {
 public:
  /// Each of `classes` must be one of nuScenes' ten.
  NuscenesSubmission(const std::string& path, const std::vector<std::string>& classes);
  NuscenesSubmission(NuscenesSubmission&&) noexcept;
  NuscenesSubmission& operator=(NuscenesSubmission&&) noexcept;
  ~NuscenesSubmission();

  /// Throws, and adds nothing, for a token that came before, more than 500 boxes, or a number that is not finite.
  void add(const NuscenesSample& sample, std::span<const Box3d> boxes);
  /// Only now does the file appear.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon
