#include <algorithm>
#include <cmath>

#include "base/tensor.h"
#include "io/numpy_file.h"
#include "io/tensor_file.h"
#include "io/text.h"
#include "pipeline/bev/transform.h"
#include "tenon/bev_files.h"

namespace tenon {
namespace {

constexpr int kIntensity = 3, kAge = 4, kColumns = 5;
constexpr float kBrightest = 255, kOldestSeconds = 2, kVehicleMetres = 1;

struct Layout {
  PointLayout layout;
  std::string_view name;
  DType dtype;
  int columns;

  size_t point_bytes() const { return static_cast<size_t>(columns) * size_of(dtype); }
};

/// In the order of PointLayout.
constexpr Layout kLayouts[] = {{PointLayout::kNuscenes, "nuscenes", DType::kF32, 5},
                               {PointLayout::kKitti, "kitti", DType::kF32, 4},
                               {PointLayout::kFloat32, "float32", DType::kF32, 5},
                               {PointLayout::kFloat16, "float16", DType::kF16, 5}};

std::string_view layout_name(const Layout& layout) { return layout.name; }

Tensor rows_of(const Bytes& bytes, const Layout& layout) {
  Tensor rows =
      Tensor::uninitialized(layout.dtype, {static_cast<int64_t>(bytes.size() / layout.point_bytes()), layout.columns});
  std::copy_n(bytes.data(), rows.size_bytes(), rows.data());
  return convert(rows, DType::kF32);
}

/// Read in a wrong layout, coordinates and fragments of numbers land in the columns whose range is known.
bool fits(const Bytes& bytes, const Layout& layout) {
  if (bytes.size() % layout.point_bytes() != 0) return false;
  const Tensor rows = rows_of(bytes, layout);
  const bool is_kitti = layout.layout == PointLayout::kKitti, has_rings = layout.layout == PointLayout::kNuscenes;
  int64_t finite = 0;
  float last_ring = 0;
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    const auto point = rows.elements<float>().subspan(row * layout.columns, layout.columns);
    if (!std::ranges::all_of(point, [](float value) { return std::isfinite(value); })) continue;
    ++finite;
    if (point[kIntensity] < 0 || point[kIntensity] > (is_kitti ? 1 : kBrightest)) return false;
    if (is_kitti) continue;
    const float last = point[kAge];
    if (last < 0 || (has_rings ? last > kBrightest || last != std::floor(last) : last >= kOldestSeconds)) return false;
    last_ring = std::max(last_ring, last);
  }
  // Where the last column is all zero, it is the same cloud as in the layout with ages.
  return finite > 0 && (!has_rings || last_ring > 0);
}

Layout layout_of(const Bytes& bytes, const std::string& path) {
  std::vector<Layout> fitting;
  std::ranges::copy_if(kLayouts, std::back_inserter(fitting),
                       [&](const Layout& layout) { return fits(bytes, layout); });
  if (fitting.size() == 1) return fitting.front();
  if (fitting.empty()) {
    fail(
        ErrorCode::kInvalidFile,
        "the size and values of {} fit none of the point layouts {}. If it is whole and in one of them, say which with "
        "--point-layout. Otherwise save it as a .npy or .tensor file.",
        quote(path), join(kLayouts, ", ", layout_name));
  }
  fail(ErrorCode::kInvalidFile, "the layout of {} is ambiguous: it could be {}. Say which with --point-layout.",
       quote(path), join(fitting, " or ", layout_name));
}

Tensor checked_points(const Tensor& points, int columns, std::string_view name) {
  if (points.rank() != 2 || points.shape()[1] != columns || !is_float(points.dtype()))
    fail(ErrorCode::kInvalidArgument, "{} is {}, and points must be floats of [N, {}]", name, describe(points),
         columns);
  return points.dtype() == DType::kF16 ? points : convert(points, DType::kF32);
}

}  // namespace

PointLayout parse_point_layout(std::string_view name) {
  for (const Layout& layout : kLayouts) {
    if (layout.name == lower_case(name)) return layout.layout;
  }
  fail(ErrorCode::kInvalidArgument, "a point layout is one of {}, not {}", join(kLayouts, ", ", layout_name),
       quote(name));
}

Tensor read_points(const std::string& path, const PointOptions& options) {
  const Bytes bytes = map_file(path, "point file");
  if (is_tensor_file(bytes) || is_npy(bytes) || path.ends_with(".tensor") || path.ends_with(".npy"))
    return checked_points(read_array(path), options.columns, quote(path));
  if (options.columns != kColumns && options.columns != kColumns - 1) {
    fail(ErrorCode::kUnsupported,
         "the network's points have {} columns, which {} cannot fill. Give a .npy or .tensor file.", options.columns,
         quote(path));
  }
  if (bytes.size() == 0) return {DType::kF32, {0, options.columns}};
  const Layout layout = options.layout ? kLayouts[static_cast<int>(*options.layout)] : layout_of(bytes, path);
  if (bytes.size() % layout.point_bytes() != 0) {
    fail(ErrorCode::kInvalidFile, "{} has {} bytes, and a {} point takes {}. It is cut short, or in another layout.",
         quote(path), bytes.size(), layout.name, layout.point_bytes());
  }
  const Tensor rows = rows_of(bytes, layout);
  Tensor points(DType::kF32, {rows.shape()[0], options.columns});
  const bool has_ages = layout.layout == PointLayout::kFloat32 || layout.layout == PointLayout::kFloat16;
  const std::span<const float> from = rows.elements<float>();
  const std::span<float> to = points.elements<float>();
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    std::copy_n(&from[row * layout.columns], has_ages ? options.columns : kAge, &to[row * options.columns]);
    if (layout.columns < options.columns) to[row * options.columns + kIntensity] *= kBrightest;
  }
  return points;
}

Tensor merge_sweeps(const Tensor& points, std::span<const Sweep> sweeps) {
  const auto rows_without_ages = [](const Tensor& given, std::string_view name) {
    const Tensor rows = convert(checked_points(given, kColumns, name), DType::kF32);
    const std::span<const float> values = rows.elements<float>();
    for (size_t at = kAge; at < values.size(); at += kColumns) {
      if (std::abs(values[at]) > 0) {
        fail(ErrorCode::kInvalidArgument,
             "{} has {:g} where a point's age goes. Merge only single sweeps, whose ages are 0.", name, values[at]);
      }
    }
    return std::vector(values.begin(), values.end());
  };
  std::vector<float> merged = rows_without_ages(points, "the newest sweep");
  for (const Sweep& sweep : sweeps) {
    const std::string name = format("earlier sweep {}", &sweep - sweeps.data() + 1);
    check_rigid(sweep.to_lidar, "the matrix of " + name);
    if (!std::isfinite(sweep.age_seconds) || sweep.age_seconds < 0 || sweep.age_seconds > 60)
      fail(ErrorCode::kInvalidArgument, "the age of {} is {:g}, and must be from 0 to 60 seconds", name,
           sweep.age_seconds);
    const std::vector<float> rows = rows_without_ages(sweep.points, name);
    for (size_t at = 0; at < rows.size(); at += kColumns) {
      if (std::abs(rows[at]) < kVehicleMetres && std::abs(rows[at + 1]) < kVehicleMetres) continue;
      for (const double coordinate : moved(sweep.to_lidar, {rows[at], rows[at + 1], rows[at + 2]}))
        merged.push_back(static_cast<float>(coordinate));
      merged.insert(merged.end(), {rows[at + kIntensity], sweep.age_seconds});
    }
  }
  Tensor result = Tensor::uninitialized(DType::kF32, {std::ssize(merged) / kColumns, kColumns});
  std::ranges::copy(merged, result.elements<float>().begin());
  return result;
}

}  // namespace tenon
