// Options, sources, and building and opening engines.
#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include "api/session.h"
#include "arrays.h"
#include "driver/device.h"
#include "driver/resources.h"
#include "onnx/model.h"

namespace tenon::python {
namespace {

nb::bytes to_python(const Bytes& bytes) { return nb::bytes(bytes.data(), bytes.size()); }
Bytes to_bytes(const nb::bytes& bytes) { return Bytes::own(std::string(bytes.c_str(), bytes.size())); }

void bind_options(nb::module_& module) {
  using Options = CompileOptions;
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("precision", &Options::precision)
      .def_rw("layer_precisions", &Options::layer_precisions)
      .def_rw("shapes", &Options::shapes)
      .def_rw("input_types", &Options::input_types)
      .def_rw("output_types", &Options::output_types)
      .def_rw("kernels", &Options::kernels)
      .def_rw("image_settings", &Options::image_settings)
      .def_rw("preprocess_files", &Options::preprocess_files)
      .def_rw("labels", &Options::labels)
      .def_rw("architectures", &Options::architectures)
      .def_rw("strip", &Options::strip)
      .def_rw("device", &Options::device)
      .def_rw("allow_cpu", &Options::allow_cpu)
      .def_rw("allow_rebuild", &Options::allow_rebuild)
      .def_rw("max_scratch_bytes", &Options::max_scratch_bytes)
      .def_rw("cache_folder", &Options::cache_folder)
      .def_rw("read_only_cache", &Options::read_only_cache)
      .def_rw("log", &Options::log);
}

/// Each input's name, type and sizes, with None for what the model leaves open.
nb::list declared_inputs(const Loadable& source) {
  nb::list inputs;
  if (!source.file.model) return inputs;
  const onnx::GraphDef graph = onnx::parse_model(source.file.model->onnx, source.name()).graph;
  for (const onnx::InputDef& input : graph.inputs) {
    if (graph.initializers.contains(input.name)) continue;
    std::optional<std::vector<std::optional<int64_t>>> sizes;
    if (input.shape) {
      sizes.emplace();
      for (const onnx::DeclaredDim& dim : *input.shape) sizes->push_back(dim.size);
    }
    inputs.append(nb::make_tuple(input.name, dtype_from_number(input.element_type), sizes));
  }
  return inputs;
}

nb::tuple state_of(const Loadable& source) {
  nb::dict external_data;
  if (source.file.engine) return nb::make_tuple(to_python(source.engine_bytes), external_data);
  for (const auto& [location, bytes] : source.file.model->external_data)
    external_data[nb::cast(Path{location})] = to_python(bytes);
  return nb::make_tuple(to_python(source.file.model->onnx), external_data);
}

void restore(Loadable* place, const nb::tuple& state) {
  Loadable source = Loadable::from_bytes(to_bytes(nb::cast<nb::bytes>(state[0])), "the pickled engine");
  for (const auto& [location, bytes] : nb::cast<nb::dict>(state[1])) {
    if (source.file.model)
      source.file.model->external_data[nb::cast<Path>(location).text] = to_bytes(nb::cast<nb::bytes>(bytes));
  }
  new (place) Loadable(std::move(source));
}

void bind_source(nb::module_& module) {
  nb::class_<Loadable>(module, "Source")
      .def_static(
          "open", [](const Path& path) { return Loadable::open(path.text); }, ReleasesGil())
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) { return Loadable::from_bytes(to_bytes(bytes), "the bytes given"); })
      .def_static("from_model", &Loadable::from_model)
      .def("declared_inputs", declared_inputs)
      .def("__getstate__", state_of)
      .def("__setstate__", restore);
}

nb::list to_python(const std::vector<PortInfo>& ports) {
  nb::list list;
  for (const PortInfo& port : ports) {
    list.append(nb::make_tuple(port.name, port.dtype, to_tuple(port.min_shape), to_tuple(port.typical_shape),
                               to_tuple(port.max_shape)));
  }
  return list;
}

std::optional<int> gpu_of(const Session& session) {
  return session.engine() ? std::optional(session.engine()->device()) : std::nullopt;
}

}  // namespace

void bind_sessions(nb::module_& module) {
  bind_options(module);
  bind_source(module);
  nb::class_<Session>(module, "Session")
      .def_static(
          "open",
          [](const Loadable& source, const CompileOptions& options) {
            return open_session(source, options, check_signals);
          },
          ReleasesGil())
      .def("inputs", [](const Session& session) { return to_python(session.inputs()); })
      .def("outputs", [](const Session& session) { return to_python(session.outputs()); })
      .def_prop_ro("gpu", gpu_of)
      .def_prop_ro("scratch_bytes",
                   [](const Session& session) { return session.engine() ? session.engine()->scratch_bytes() : 0; })
      .def(
          "save", [](const Session& session, const Path& path) { session.save(path.text); }, ReleasesGil())
      .def(
          "as_source",
          [](const Session& session) {
            return Loadable::from_bytes(SessionAccess::state(session).serialized(), "the engine");
          },
          ReleasesGil());
  module.def(
      "build",
      [](const Loadable& source, const Path& path, const CompileOptions& options) {
        build_engine_file(source, path.text, options, check_signals);
      },
      ReleasesGil());
  module.def("gpu_for", [](const Loadable& source, const CompileOptions& options) {
    return request_to_run(source.file, options).environment.device;
  });
  module.def("free_gpu_bytes", free_device_bytes);
}

}  // namespace tenon::python
