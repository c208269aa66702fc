#include "pipeline/bev/frame_folder.h"

#include <algorithm>
#include <filesystem>

#include "base/parallel.h"
#include "base/tensor.h"
#include "io/tensor_file.h"
#include "io/text.h"
#include "media/image.h"
#include "pipeline/bev/sweep_list.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

/// Finds files whatever the case of their names.
class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {
    std::error_code error;
    for (fs::directory_iterator entry(path_, error), end; !error && entry != end; entry.increment(error)) {
      if (std::string name = entry->path().filename(); !name.starts_with('.')) names_.push_back(std::move(name));
    }
    if (error) fail(ErrorCode::kIo, "cannot read the frame folder {}: {}", quote(path_), error.message());
    std::ranges::sort(names_);
  }

  /// `matches` sees names in lower case. Throws if it takes several; `what` is their role.
  std::optional<std::string> find(const std::function<bool(const std::string&)>& matches, std::string_view what) const {
    std::vector<std::string> found;
    std::ranges::copy_if(names_, std::back_inserter(found),
                         [&](const std::string& name) { return matches(lower_case(name)); });
    if (found.size() > 1) {
      fail(ErrorCode::kInvalidFile, "{} has several files that could be {}: {} and {}. Keep one.", quote(path_), what,
           quote(found[0]), quote(found[1]));
    }
    return found.empty() ? std::nullopt : std::optional<std::string>(fs::path(path_) / found.front());
  }
  std::optional<std::string> find(std::string_view wanted) const {
    return find([&](const std::string& name) { return name == wanted; }, wanted);
  }

  std::string require(std::optional<std::string> path, std::string_view what) const {
    if (!path) fail(ErrorCode::kInvalidFile, "the frame folder {} lacks {}", quote(path_), what);
    return *std::move(path);
  }

 private:
  std::string path_;
  std::vector<std::string> names_;
};

std::vector<Matrix4> read_matrices(const std::string& path, size_t count) {
  const Tensor tensor = read_array(path);
  std::vector<int64_t> sizes = tensor.shape(), wanted = {static_cast<int64_t>(count), 4, 4};
  std::erase(sizes, 1);
  std::erase(wanted, 1);
  if (sizes != wanted || !is_float(tensor.dtype())) {
    fail(ErrorCode::kInvalidFile, "{} is {}, and must be floats of [1, {}4, 4]", quote(path), describe(tensor),
         count == 1 ? "" : format("{} cameras, ", count));
  }
  const Tensor floats = convert(tensor, DType::kF32);
  std::vector<Matrix4> matrices(count);
  for (size_t i = 0; i < count; ++i) std::copy_n(&floats.elements<float>()[16 * i], 16, matrices[i].begin());
  return matrices;
}

std::vector<CameraCalibration> read_calibration(const Folder& folder, size_t count) {
  std::vector<CameraCalibration> cameras(count);
  const auto read = [&](std::string_view name, auto member, bool is_needed) {
    const std::optional<std::string> path = folder.find(name);
    if (!path && !is_needed) return;
    const std::vector<Matrix4> matrices = read_matrices(folder.require(path, name), count);
    for (size_t i = 0; i < count; ++i) cameras[i].*member = matrices[i];
  };
  read("camera2lidar.tensor", &CameraCalibration::camera_to_lidar, true);
  read("camera_intrinsics.tensor", &CameraCalibration::intrinsics, true);
  read("lidar2image.tensor", &CameraCalibration::lidar_to_image, false);
  read("img_aug_matrix.tensor", &CameraCalibration::image_augmentation, false);
  return cameras;
}

std::vector<Frame> read_images(const Folder& folder, const std::vector<std::string>& cameras, PixelPool& pool) {
  std::vector<Frame> frames;
  for (const std::string& camera : cameras) {
    const std::string stem = format("{}-{}", frames.size(), camera), what = "the image of the camera " + quote(camera);
    const auto matches = [&](const std::string& name) {
      constexpr std::string_view kEndings[] = {".jpg", ".jpeg", ".png", ".webp", ".bmp"};
      return std::ranges::any_of(kEndings,
                                 [&](std::string_view ending) { return name == lower_case(stem).append(ending); });
    };
    frames.push_back(
        {.source = folder.require(folder.find(matches, what), format("{}, {}", quote(stem + ".jpg"), what))});
  }
  parallel_for(std::ssize(frames), [&](int64_t i) {
    const std::string& path = frames[i].source;
    pool.give_to(frames[i], decode_image(read_image_file(path), path, pool.take()));
  });
  return frames;
}

Tensor read_cloud(const Folder& folder, const PointOptions& options) {
  std::optional<std::string> path = folder.find("points.tensor");
  if (!path)
    path = folder.find([](const std::string& name) { return name == "points.npy" || name.ends_with(".bin"); },
                       "its points");
  const Tensor points =
      read_points(folder.require(path, "points.tensor, points.npy or a .bin file of points"), options);
  const std::optional<std::string> list = folder.find("sweeps.json");
  return list ? merge_sweeps(points, read_sweep_list(*list, options)) : points;
}

}  // namespace

BevFrame read_bev_frame(const std::string& folder, const BevSettings& settings, const PointOptions& options,
                        const std::string& points_path) {
  PixelPool pool(std::nullopt);
  return read_bev_frame(folder, settings, options, points_path, pool);
}

BevFrame read_bev_frame(const std::string& folder, const BevSettings& settings, const PointOptions& options,
                        const std::string& points_path, PixelPool& pool) {
  const Folder files(folder);
  return {.points = points_path.empty() ? read_cloud(files, options) : read_points(points_path, options),
          .images = read_images(files, settings.cameras, pool),
          .calibration = read_calibration(files, settings.cameras.size())};
}

NuscenesSample read_nuscenes_sample(const std::string& folder) {
  const Folder files(folder);
  const auto path_of = [&](std::string_view name) {
    return files.require(files.find(name), format("{}, which a submission needs", name));
  };
  return {.token = std::string(trim(read_text_file(path_of("token.txt"), "token"))),
          .lidar_to_ego = read_matrices(path_of("lidar2ego.tensor"), 1).front(),
          .ego_to_global = read_matrices(path_of("ego2global.tensor"), 1).front()};
}

}  // namespace tenon
