#include "pipeline/bev/picture.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>
#include <utility>

#include "base/tensor.h"
#include "media/canvas.h"
#include "media/jpeg_writer.h"
#include "media/scaling.h"
#include "pipeline/bev/calibration.h"
#include "tenon/bev_files.h"

namespace tenon {
namespace {

using Point = Canvas::Point;

constexpr int kWidth = 1920, kMapHeight = 1200, kMostViewHeight = 480;
constexpr uint8_t kBackground = 20;
constexpr Color kRingColor = {62, 62, 62}, kPointColor = {205, 215, 225};
constexpr double kNearestMetres = 0.2;
/// More captions would hide what they name.
constexpr size_t kMostCaptions = 30;

/// Bit 0 of a corner's number is the front, bit 1 the left and bit 2 the top.
Vector3 corner_of(const Box3d& box, int corner) {
  const double along = ((corner & 1) != 0 ? 0.5 : -0.5) * box.length,
               across = ((corner & 2) != 0 ? 0.5 : -0.5) * box.width;
  const double cos = std::cos(heading_of(box)), sin = std::sin(heading_of(box));
  return {box.x + along * cos - across * sin, box.y + along * sin + across * cos,
          box.z + ((corner & 4) != 0 ? box.height : 0)};
}

Image blank(int width, int height) {
  return {width, height, std::vector<uint8_t>(size_t{3} * width * height, kBackground)};
}

Image camera_view(const Frame& frame, const CameraCalibration& camera, const std::string& name,
                  std::span<const Box3d> boxes, int most_width) {
  const double scale = std::min(static_cast<double>(most_width) / frame.width, double{kMostViewHeight} / frame.height);
  Image image =
      scaled({frame.pixels, frame.width, frame.height, frame.pitch_bytes, frame.format == PixelFormat::kBgr},
             std::max(1, static_cast<int>(frame.width * scale)), std::max(1, static_cast<int>(frame.height * scale)));
  Canvas canvas(image, 1, 24);
  const Transform projection = projection_of(camera);
  const auto pixel = [&](const Vector3& at) {
    return Point{static_cast<float>(scale * at[0] / at[2]), static_cast<float>(scale * at[1] / at[2])};
  };
  for (const Box3d& box : std::views::reverse(boxes)) {
    for (int corner = 0; corner < 8; ++corner) {
      for (const int step : {1, 2, 4}) {
        if ((corner & step) != 0) continue;
        Vector3 near = projection.move(corner_of(box, corner)), far = projection.move(corner_of(box, corner | step));
        if (near[2] > far[2]) std::swap(near, far);
        if (far[2] <= kNearestMetres) continue;
        const double hidden = near[2] < kNearestMetres ? (kNearestMetres - near[2]) / (far[2] - near[2]) : 0;
        for (size_t axis = 0; axis < 3; ++axis) near[axis] += hidden * (far[axis] - near[axis]);
        canvas.line(pixel(near), pixel(far), (corner & 1) != 0 ? 1.1 : 0.6, color_of(box.class_index));
      }
    }
  }
  canvas.caption(name, {0, 0}, kBlack);
  return image;
}

/// The lidar's frame as the picture shows it.
class Compass {
 public:
  explicit Compass(const Vector3& ahead) {
    const size_t axis = std::abs(ahead[0]) > std::abs(ahead[1]) ? 0 : 1;
    up_[axis] = ahead[axis] < 0 ? -1 : 1;
  }
  double up(const Vector3& at) const { return at[0] * up_[0] + at[1] * up_[1]; }
  double right(const Vector3& at) const { return at[0] * up_[1] - at[1] * up_[0]; }

 private:
  std::array<double, 2> up_ = {};
};

void draw_rings(Canvas& canvas, double reach, double scale) {
  constexpr int kSegments = 180;
  const double step = reach > 25 ? 10 * std::ceil(reach / 100) : 5;
  for (int ring = 1; ring * step <= reach; ++ring) {
    const auto at = [&](int segment) {
      const double angle = 2 * std::numbers::pi * segment / kSegments, radius = ring * step * scale;
      return Point{static_cast<float>(kWidth / 2.0 + radius * std::cos(angle)),
                   static_cast<float>(kMapHeight / 2.0 + radius * std::sin(angle))};
    };
    for (int segment = 0; segment < kSegments; ++segment) canvas.line(at(segment), at(segment + 1), 0.3, kRingColor);
    canvas.caption(format("{:g} m", ring * step), at(0), kRingColor);
  }
}

Image map_view(const Tensor& cloud, std::span<const Box3d> boxes, const BevSettings& settings, const Compass& compass) {
  Image image = blank(kWidth, kMapHeight);
  Canvas canvas(image, 2, 14);
  const double reach = std::max(
      {1.0F, -settings.box_minimum[0], -settings.box_minimum[1], settings.box_maximum[0], settings.box_maximum[1]});
  const double scale = kMapHeight / 2.0 / reach;
  const auto pixel = [&](const Vector3& at) {
    return Point{static_cast<float>(kWidth / 2.0 + scale * compass.right(at)),
                 static_cast<float>(kMapHeight / 2.0 - scale * compass.up(at))};
  };
  draw_rings(canvas, reach, scale);
  const Tensor points = convert(cloud, DType::kF32);
  const std::span<const float> values = points.elements<float>();
  for (size_t at = 0; at < values.size(); at += points.shape()[1]) {
    const auto [x, y] = pixel({values[at], values[at + 1], 0});
    if (x >= 0 && x < kWidth && y >= 0 && y < kMapHeight)
      canvas.blend(static_cast<int>(x), static_cast<int>(y), kPointColor, 0.6F);
  }
  for (const Box3d& box : std::views::reverse(boxes)) {
    const Point middle = pixel({box.x, box.y, 0}), left = pixel(corner_of(box, 3)), right = pixel(corner_of(box, 1));
    for (const auto& [from, to] : {std::pair(0, 1), {1, 3}, {3, 2}, {2, 0}})
      canvas.line(pixel(corner_of(box, from)), pixel(corner_of(box, to)), 0.5, color_of(box.class_index));
    canvas.line(middle, {(left[0] + right[0]) / 2, (left[1] + right[1]) / 2}, 0.5, color_of(box.class_index));
  }
  for (const Box3d& box : std::views::reverse(boxes.first(std::min(boxes.size(), kMostCaptions)))) {
    Point top = pixel(corner_of(box, 0));
    for (const int corner : {1, 2, 3})
      top = std::ranges::min(top, pixel(corner_of(box, corner)), {}, [](Point at) { return at[1]; });
    if (std::isfinite(top[0] + top[1]))
      canvas.caption(caption_of(box.class_index, box.score, settings.classes, canvas.font()), top,
                     color_of(box.class_index));
  }
  return image;
}

void check_drawable(const BevFrame& frame, const BevSettings& settings) {
  const size_t cameras = settings.cameras.size();
  if (cameras == 0 || frame.images.size() != cameras || frame.calibration.size() != cameras) {
    fail(ErrorCode::kInvalidArgument, "the frame has {} images and {} calibrations, for {} cameras",
         frame.images.size(), frame.calibration.size(), cameras);
  }
  if (frame.points.rank() != 2 || frame.points.shape()[1] < 3)
    fail(ErrorCode::kInvalidArgument, "the points are {}, and must be rows that begin with x, y and z",
         describe(frame.points));
  for (const Frame& image : frame.images) {
    const bool has_colours = image.format == PixelFormat::kRgb || image.format == PixelFormat::kBgr;
    if (!has_colours || image.memory == FrameMemory::kDevice || image.pixels == nullptr || image.width < 1 ||
        image.height < 1)
      fail(ErrorCode::kInvalidArgument,
           "a picture is drawn from RGB or BGR images in host memory. Convert them first.");
  }
}

}  // namespace

Image draw_bev_picture(const BevFrame& frame, std::span<const Box3d> boxes, const BevSettings& settings) {
  check_drawable(frame, settings);
  const auto gaze = [&](size_t camera) { return turned(frame.calibration[camera].camera_to_lidar, {0, 0, 1}); };
  const Compass compass(gaze(0));
  std::array<std::vector<size_t>, 2> rows;
  for (size_t camera = 0; camera < frame.images.size(); ++camera)
    rows[compass.up(gaze(camera)) > 0 ? 0 : 1].push_back(camera);
  const int view_width = std::max(1, kWidth / static_cast<int>(std::max(rows[0].size(), rows[1].size())));

  const auto strip = [&](std::vector<size_t> cameras) {
    std::ranges::stable_sort(cameras, {}, [&](size_t camera) { return compass.right(gaze(camera)); });
    std::vector<Image> views;
    int width = 0, height = 0;
    for (const size_t camera : cameras) {
      views.push_back(
          camera_view(frame.images[camera], frame.calibration[camera], settings.cameras[camera], boxes, view_width));
      width += views.back().width;
      height = std::max(height, views.back().height);
    }
    Image image = blank(width, height);
    for (int left = 0; const Image& view : views) paste(image, view, std::exchange(left, left + view.width), 0);
    return image;
  };
  const Image parts[] = {strip(rows[0]), map_view(frame.points, boxes, settings, compass), strip(rows[1])};
  Image picture =
      blank(std::max({kWidth, parts[0].width, parts[2].width}), parts[0].height + kMapHeight + parts[2].height);
  for (int top = 0; const Image& part : parts)
    paste(picture, part, (picture.width - part.width) / 2, std::exchange(top, top + part.height));
  return picture;
}

void write_bev_picture(const std::string& path, const BevFrame& frame, std::span<const Box3d> boxes,
                       const BevSettings& settings) {
  write_jpeg(path, draw_bev_picture(frame, boxes, settings));
}

}  // namespace tenon
