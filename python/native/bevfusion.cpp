// BEVFusion and its files. Frames and results pass as plain tuples, which tenon.bevfusion names.
#include "api/bevfusion.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "images.h"
#include "pipeline/bev/settings.h"
#include "tenon/bev_files.h"

namespace tenon::python {
namespace {

using Camera = std::tuple<Matrix4, Matrix4, std::optional<Matrix4>, std::optional<Matrix4>>;
/// The points, the images, the calibration, and whether the images are BGR.
using FrameParts = std::tuple<nb::object, std::vector<nb::ndarray<nb::ro>>, std::vector<Camera>, bool>;
/// Box3d's members in their order.
using BoxParts = std::tuple<std::array<float, 10>, int>;

/// It borrows the pixels.
BevFrame to_frame(const FrameParts& parts) {
  const auto& [points, images, cameras, is_bgr] = parts;
  BevFrame frame = {.points = to_tensor(points)};
  for (const auto& image : images) frame.images.push_back(frame_of(image, is_bgr));
  for (const auto& [pose, lens, projection, resize] : cameras)
    frame.calibration.push_back({pose, lens, projection, resize});
  return frame;
}

std::vector<Box3d> to_boxes(const std::vector<BoxParts>& parts) {
  std::vector<Box3d> boxes;
  boxes.reserve(parts.size());
  for (const auto& [n, label] : parts)
    boxes.push_back({n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8], n[9], label});
  return boxes;
}

PointOptions point_options(const std::optional<std::string>& layout, int columns) {
  return {layout ? std::optional(parse_point_layout(*layout)) : std::nullopt, columns};
}

template <class Work>
auto unlocked(Work work) {
  const WithoutGil scope;
  return work();
}

nb::tuple read_frame(const BevFusion& network, const Path& folder, const std::optional<std::string>& layout,
                     const Path& points) {
  const BevFrame frame = unlocked([&] {
    return read_bev_frame(folder.text, network.settings(), point_options(layout, network.point_columns()), points.text);
  });
  nb::list images, cameras;
  for (const Frame& image : frame.images) {
    Tensor pixels = Tensor::uninitialized(DType::kU8, {image.height, image.width, 3});
    std::copy_n(image.pixels, pixels.count(), pixels.elements<uint8_t>().begin());
    images.append(to_numpy(pixels));
  }
  for (const auto& [pose, lens, projection, resize] : frame.calibration)
    cameras.append(Camera(pose, lens, projection, resize));
  return nb::make_tuple(to_numpy(frame.points), images, cameras);
}

nb::tuple run(BevFusion& network, const FrameParts& parts) {
  const BevFrame frame = to_frame(parts);
  const BevResult result = unlocked([&] { return network.run(frame); });
  nb::list boxes;
  for (const Box3d& box : result.boxes) {
    boxes.append(BoxParts(
        {box.x, box.y, box.z, box.width, box.length, box.height, box.velocity_x, box.velocity_y, box.yaw, box.score},
        box.class_index));
  }
  nb::dict stages;
  for (const auto& [name, tensor] : result.stages) stages[name.c_str()] = to_numpy(tensor);
  return nb::make_tuple(boxes, result.points_left_out, result.active_sites, stages);
}

template <class Value>
nb::dict by_name(const std::vector<BevStage>& stages, Value BevStage::* member) {
  nb::dict values;
  for (const BevStage& stage : stages) values[stage.name.c_str()] = stage.*member;
  return values;
}

nb::tuple time_frame(BevFusion& network, const FrameParts& parts, int iterations) {
  const BevFrame frame = to_frame(parts);
  const BevTimes times = unlocked([&] { return network.time(frame, iterations); });
  return nb::make_tuple(by_name(times.stages, &BevStage::median_ms), times.network_ms, times.frame_ms);
}

void bind_network(nb::module_& module) {
  nb::class_<BevBuildOptions>(module, "BevBuild")
      .def("__init__",
           [](BevBuildOptions* place, const std::optional<std::string>& text, const Path& file,
              const std::map<std::string, std::string>& precisions, bool keep_stages, const Path& check_frame) {
             new (place)
                 BevBuildOptions{text ? std::optional(parse_stated_bev_settings(*text, "the settings")) : std::nullopt,
                                 file.text, precisions, keep_stages, check_frame.text};
           });
  nb::class_<BevFusion>(module, "BevFusion")
      .def_static(
          "open",
          [](const Path& path, const BevBuildOptions& build, const EngineOptions& options) {
            return open_bev_network(path.text, build, options);
          },
          ReleasesGil())
      .def_prop_ro("settings", [](const BevFusion& network) { return format_bev_settings(network.settings()); })
      .def_prop_ro("classes", [](const BevFusion& network) { return network.settings().classes; })
      .def_prop_ro("precisions",
                   [](const BevFusion& network) { return by_name(network.stages(), &BevStage::precision); })
      .def_prop_ro("gpu",
                   [](const BevFusion& network) {
                     const std::optional<Engine>& engine = network.engine();
                     return engine ? std::optional(engine->device()) : std::nullopt;
                   })
      .def("set_confidence", &BevFusion::set_confidence)
      .def("read_frame", read_frame)
      .def("run", run)
      .def("time", time_frame)
      .def("draw",
           [](const BevFusion& network, const Path& path, const FrameParts& frame, const std::vector<BoxParts>& boxes) {
             write_bev_picture(path.text, to_frame(frame), to_boxes(boxes), network.settings());
           });
  module.def(
      "build_bevfusion",
      [](const Path& folder, const Path& path, const BevBuildOptions& build, const EngineOptions& options) {
        build_bev_engine(folder.text, path.text, build, options);
      },
      ReleasesGil());
}

void bind_files(nb::module_& module) {
  module.def("read_points", [](const Path& path, const std::optional<std::string>& layout, int columns) {
    return to_numpy(read_points(path.text, point_options(layout, columns)));
  });
  module.def("merge_sweeps", [](nb::handle points, const std::vector<std::tuple<nb::object, Matrix4, float>>& parts) {
    std::vector<Sweep> sweeps;
    sweeps.reserve(parts.size());
    for (const auto& [earlier, to_lidar, age] : parts) sweeps.push_back({to_tensor(earlier), to_lidar, age});
    return to_numpy(merge_sweeps(to_tensor(points), sweeps));
  });
  nb::class_<NuscenesSubmission>(module, "NuscenesSubmission")
      .def("__init__",
           [](NuscenesSubmission* place, const Path& path, const std::vector<std::string>& classes) {
             new (place) NuscenesSubmission(path.text, classes);
           })
      .def("add",
           [](NuscenesSubmission& submission, const std::string& token, const Matrix4& lidar_to_ego,
              const Matrix4& ego_to_global, const std::vector<BoxParts>& boxes) {
             submission.add({token, lidar_to_ego, ego_to_global}, to_boxes(boxes));
           })
      .def("finish", &NuscenesSubmission::finish);
}

}  // namespace

void bind_bevfusion(nb::module_& module) {
  bind_network(module);
  bind_files(module);
}

}  // namespace tenon::python
