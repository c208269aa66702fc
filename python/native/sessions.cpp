// Sources, and building and opening engines.
#include "api/session.h"
#include "api/trust.h"
#include "arrays.h"
#include "driver/resources.h"
#include "edit/files.h"
#include "runtime/ports.h"

namespace tenon::python {
namespace {

nb::bytes to_python(const Bytes& bytes) { return nb::bytes(bytes.data(), bytes.size()); }
Bytes to_bytes(const nb::bytes& bytes) { return Bytes::own(std::string(bytes.c_str(), bytes.size())); }

nb::list input_names(const ModelFile& source) {
  nb::list names;
  for (const OpenInput& input : open_inputs(source.source(), {})) names.append(input.name);
  return names;
}

nb::tuple state_of(const ModelFile& source) {
  nb::dict external_data;
  if (source.engine) return nb::make_tuple(to_python(source.engine->bytes()), external_data, false);
  for (const auto& [location, bytes] : source.model->external_data)
    external_data[nb::cast(Path{location})] = to_python(bytes);
  return nb::make_tuple(to_python(source.model->onnx), external_data, source.is_trusted);
}

void restore(ModelFile* place, const nb::tuple& state) {
  ModelFile source = ModelFile::from_bytes(to_bytes(nb::cast<nb::bytes>(state[0])), "the pickled engine");
  for (const auto& [location, bytes] : nb::cast<nb::dict>(state[1])) {
    if (source.model) source.model->external_data[nb::cast<Path>(location).text] = to_bytes(nb::cast<nb::bytes>(bytes));
  }
  source.is_trusted = state.size() > 2 && nb::cast<bool>(state[2]);
  new (place) ModelFile(std::move(source));
}

void bind_source(nb::module_& module) {
  nb::class_<ModelFile>(module, "Source")
      .def_static(
          "open", [](const Path& path) { return ModelFile::open(path.text); }, ReleasesGil())
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) { return ModelFile::from_bytes(to_bytes(bytes), "the bytes given"); })
      .def_static("from_model", [](const OnnxModel& model) { return file_of(model); })
      .def("input_names", input_names)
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

Session::State& inside(const Session& session) { return SessionAccess::state(session); }

/// The first use of a session may build, and wait for a build whose log needs the interpreter's lock.
Session::State::Network latest(const Session& session) {
  const WithoutGil unlocked;
  return inside(session).latest();
}

nb::dict input_types(const Session& session) {
  nb::dict types;
  for (const Port& port : inside(session).input_types()) types[nb::cast(port.name)] = port.dtype;
  return types;
}

/// They need no build.
std::vector<std::string> output_names(const Session& session) {
  Session::State& state = inside(session);
  std::vector<std::string> names;
  if (state.builds() > 0) {
    const Session::State::Network network = state.latest();
    std::ranges::transform(network->signature.outputs, std::back_inserter(names), &Port::name);
    return names;
  }
  const onnx::Model model = onnx::load_model(state.job().file.source());
  for (const onnx::Declaration& output : model.graph.outputs)
    if (std::ranges::count(names, output.name) == 0) names.push_back(output.name);
  return names;
}

/// What another process needs to make an equal `Session`.
ModelFile as_source(const Session& session) {
  Session::State& state = inside(session);
  if (state.follows_calls()) return {.model = state.job().file.model, .is_trusted = true};
  return ModelFile::from_bytes(state.latest()->serialized(), "the engine");
}

}  // namespace

void bind_sessions(nb::module_& module) {
  bind_source(module);
  nb::class_<Session>(module, "Session")
      .def_static("open", open_session, ReleasesGil())
      .def("inputs",
           [](const Session& session) { return to_python(describe_ports(latest(session)->signature.inputs)); })
      .def("outputs",
           [](const Session& session) { return to_python(describe_ports(latest(session)->signature.outputs)); })
      .def(
          "check", [](const Session& session) { inside(session).check(); }, ReleasesGil())
      .def("input_types", input_types)
      .def("output_names", output_names, ReleasesGil())
      .def_prop_ro("follows_calls", [](const Session& session) { return inside(session).follows_calls(); })
      .def_prop_ro("gpu", [](const Session& session) { return inside(session).job().request.environment.device; })
      .def_prop_ro("scratch_bytes",
                   [](const Session& session) {
                     const Session::State::Network network = latest(session);
                     return network->engine ? network->engine->scratch_bytes() : 0;
                   })
      .def(
          "save", [](const Session& session, const Path& path) { session.save(path.text); }, ReleasesGil())
      .def("as_source", as_source, ReleasesGil());
  module.def(
      "build",
      [](const ModelFile& source, const Path& path, const EngineOptions& options) {
        build_engine_file(source, path.text, options);
      },
      ReleasesGil());
  module.def("free_gpu_bytes", free_device_bytes);
}

}  // namespace tenon::python
