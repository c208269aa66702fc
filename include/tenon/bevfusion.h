// Cameras and a lidar to 3-D boxes, with the five ONNX files of CUDA-BEVFusion as one engine. Running an engine needs
// NVIDIA's driver and no compiler. Lengths are in metres, in the lidar's frame. Failures are thrown as tenon::Error.
#pragma once

#include "tenon/pipeline.h"

namespace tenon {

/// What the ONNX files do not hold. The defaults are those of the published nuScenes models, and the members' names are
/// the keys of a settings file. Triples are x, y and z; pairs are a width and a height.
struct BevSettings {
  std::array<float, 3> point_minimum = {-54, -54, -5};
  std::array<float, 3> point_maximum = {54, 54, 3};  ///< Itself outside the range.
  std::array<float, 3> voxel_size = {0.075F, 0.075F, 0.2F};
  int points_per_voxel = 10;
  int max_points = 300000;  ///< A frame with more is refused.
  int max_voxels = 160000;  ///< The same.

  /// In the order of the camera backbone's batch.
  std::vector<std::string> cameras = {"FRONT", "FRONT_RIGHT", "FRONT_LEFT", "BACK", "BACK_LEFT", "BACK_RIGHT"};
  std::array<int, 2> image_size = {1600, 900};
  float image_scale = 0.48F;
  std::array<int, 2> image_crop = {32, 176};  ///< The left and top edges of the network's view, after scaling.
  std::array<float, 3> image_mean = {0.485F, 0.456F, 0.406F};  ///< Red, green and blue, on a scale from 0 to 1.
  std::array<float, 3> image_std = {0.229F, 0.224F, 0.225F};

  float depth_minimum = 1;
  float depth_maximum = 60;  ///< Itself no bin.
  float depth_step = 0.5F;
  /// The grid that the cameras' features are pooled into. It has one cell along z.
  std::array<float, 3> pool_minimum = {-54, -54, -10};
  std::array<float, 3> pool_maximum = {54, 54, 10};
  std::array<float, 3> pool_cell_size = {0.3F, 0.3F, 20};

  std::vector<std::string> classes = {"car",        "truck",       "construction_vehicle", "bus",
                                      "trailer",    "barrier",     "motorcycle",           "bicycle",
                                      "pedestrian", "traffic_cone"};
  int head_stride = 8;       ///< Voxels to a cell of the head's grid.
  float confidence = 0.12F;  ///< Boxes that score less are dropped.
  /// So are those whose x, y or bottom is outside these, which are themselves inside.
  std::array<float, 3> box_minimum = {-61.2F, -61.2F, -10};
  std::array<float, 3> box_maximum = {61.2F, 61.2F, 10};

  friend bool operator==(const BevSettings&, const BevSettings&) = default;
};

/// Reads a JSON object. Keys that it lacks keep their defaults, and are added to `defaulted` if that is not null.
/// `name` is what messages call the text.
TENON_API BevSettings parse_bev_settings(std::string_view text, std::string_view name = "the settings",
                                         std::vector<std::string>* defaulted = nullptr);
/// A settings file with every key.
TENON_API std::string format_bev_settings(const BevSettings& settings);

/// Row-major, and acting on column vectors.
using Matrix4 = std::array<float, 16>;

struct CameraCalibration {
  Matrix4 camera_to_lidar = {};
  Matrix4 intrinsics = {};  ///< The 3x3 matrix inside an identity, in the pixels of the whole image.
  /// By default `intrinsics` times the inverse of `camera_to_lidar`. One that differs is refused.
  std::optional<Matrix4> lidar_to_image;
  /// From the whole image's pixels to the network's. If given, it must agree with the settings' scale and crop.
  std::optional<Matrix4> image_augmentation;

  friend bool operator==(const CameraCalibration&, const CameraCalibration&) = default;
};

/// What the sensors saw at one moment.
struct BevFrame {
  /// float32 or float16 [N, columns]: x, y, z, and for nuScenes an intensity from 0 to 255 and an age in seconds.
  Tensor points;
  /// One for each camera, of the settings' size, in any format and memory, and without a `warp`.
  std::vector<Frame> images;
  /// One for each camera. A frame whose calibration differs from the last one's takes some tens of milliseconds more.
  std::vector<CameraCalibration> calibration;
};

/// As CUDA-BEVFusion gives it. nuScenes' centre is at z + height / 2, and its heading is -yaw - pi / 2.
struct Box3d {
  float x = 0;
  float y = 0;
  float z = 0;  ///< Of the bottom face.
  float width = 0;
  float length = 0;
  float height = 0;
  float velocity_x = 0;
  float velocity_y = 0;
  float yaw = 0;
  float score = 0;
  int class_index = 0;

  friend bool operator==(const Box3d&, const Box3d&) = default;
};

struct BevResult {
  std::vector<Box3d> boxes;     ///< The best first.
  int64_t points_left_out = 0;  ///< Of the voxels, for being out of range or having a NaN or an infinity.
  /// The voxels, then the sites of each of the lidar backbone's regular convolutions.
  std::vector<int64_t> active_sites;
  /// Empty unless the network was built with `keep_stages`. Floats are float32, in the shapes of the ONNX files:
  ///   voxels [V, columns], coordinates int32[V, 4] (sorted), lidar;
  ///   img, depth, camera_feature, camera_depth_weights, feat_in, feat_out;
  ///   middle; score, rot, dim, reg, height, vel;
  ///   and, if the head has one TopK, its input `heatmap` and the int64 positions `proposals` that it chose.
  TensorMap stages;
};

struct BevStage {
  /// "voxelize", "lidar", "preprocess", "depth", "camera", "pool", "vtransform", "fuser", "head" or "decode".
  std::string name;
  std::string precision;  ///< Such as "fp16".
  /// Set by `time`: its kernels as a graph of their own. In a frame, stages overlap.
  double median_ms = 0;
};

/// One kernel, timed alone.
struct BevLayer {
  std::string stage;
  std::string name;
  std::string variant;
  double median_ms = 0;
};

/// Medians.
struct BevTimes {
  std::vector<BevStage> stages;
  double network_ms = 0;         ///< All stages together, with the points and the images already on the GPU.
  double frame_ms = 0;           ///< A call of `run`, by the host's clock. Pinned images make it shorter.
  std::vector<BevLayer> layers;  ///< Empty on the CPU.
};

/// Belongs to one thread at a time. To run frames side by side, make several from one engine.
class TENON_API BevFusion {
 public:
  /// The engine is one that `build_bevfusion` or `tenon bevfusion` saved.
  explicit BevFusion(const Engine& engine);
  BevFusion(BevFusion&&) noexcept;
  BevFusion& operator=(BevFusion&&) noexcept;
  ~BevFusion();

  const BevSettings& settings() const;
  /// In the order above.
  const std::vector<BevStage>& stages() const;
  /// Of a point.
  int point_columns() const;
  /// Empty on the CPU.
  const std::optional<Engine>& engine() const;

  /// In place of the settings' threshold, for later frames.
  void set_confidence(float confidence);

  /// Waits for the result. The same frame gives the same bits, and one with no points has an empty lidar map.
  /// Throws kInvalidArgument, and can be used again, for more points, voxels or sites than there is room for, a missing
  /// camera, an image of another size, and a calibration that is singular, not finite or at odds with itself. After an
  /// overflow of fp16, a network that was opened from its models widens those layers and runs again, which changes its
  /// `engine`. Any other throws kOverflow.
  BevResult run(const BevFrame& frame);

  /// Runs the frame `iterations` times for each figure.
  BevTimes time(const BevFrame& frame, int iterations = 50);

  struct State;

 private:
  friend struct BevFusionAccess;
  explicit BevFusion(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// The rest is in libtenon_compiler.so alone.

struct CompileOptions;  // tenon/compiler.h

struct BevBuildOptions {
  /// If empty, they are read from `settings_file`, or else from the model folder's bevfusion.json. A file gives all
  /// that the models' shapes cannot confirm, or has "defaults": "nuscenes". The name "nuscenes" stands for such a file.
  std::optional<BevSettings> settings;
  std::string settings_file;
  /// For "lidar", "camera", "vtransform", "fuser" or "head", in place of the precision of the whole.
  std::map<std::string, std::string> stage_precisions;
  bool keep_stages = false;  ///< Fills in `BevResult::stages`, which takes time.
  std::string check_frame;   ///< A frame folder to check the precision on, in place of a made-up frame.
};

/// Compiles a folder with camera.backbone.onnx, camera.vtransform.onnx, lidar.backbone.xyz.onnx (or .zyx.onnx),
/// fuser.onnx and head.bbox.onnx into one engine file. It holds no model, so it runs only on the GPUs it has plans for.
///
/// Of `options`, these count: precision, layer_precisions, check, kernels, architectures, device, allow_cpu,
/// allow_rebuild, trust_plugins, the cache and the log. The precision is "fp16" by default, and "int8" applies to the
/// stages that have scales. As for any model, Q/DQ nodes are obeyed at every precision but "fp32". Layers are named as
/// in "camera/NODE".
TENON_API void build_bevfusion(const std::string& model_folder, const std::string& engine_path,
                               const BevBuildOptions& build, const CompileOptions& options);

/// `path` is such a folder, which is compiled for the GPU or run on the CPU, or an engine, which takes no `build`
/// options. The CPU has the same layers in 8 bits as a GPU, and computes the rest in float32.
TENON_API BevFusion open_bevfusion(const std::string& path, const BevBuildOptions& build,
                                   const CompileOptions& options);

}  // namespace tenon
