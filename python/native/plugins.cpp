#include "binding.h"
#include "tenon/plugin.h"

namespace tenon::python {
namespace {

std::vector<Tensor> to_tensors(const nb::list& arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) tensors.push_back(to_tensor(array));
  return tensors;
}

std::string check(const Plugin& plugin, const nb::list& arrays, const nb::list& results, const nb::dict& attributes,
                  std::optional<double> tolerance, const std::string& device) {
  const std::vector<Tensor> inputs = to_tensors(arrays), expected = to_tensors(results);
  const Plugin::CheckOptions options = {to_attributes(attributes), tolerance, device};
  const WithoutGil unlocked;
  return plugin.check(inputs, [&](const std::vector<Tensor>&) -> const auto& { return expected; }, options);
}

}  // namespace

void bind_plugins(nb::module_& module) {
  nb::class_<Plugin>(module, "Plugin")
      .def_static("from_cuda", [](std::string_view source, const Path& file,
                                  int line) { return Plugin::from_cuda(source, file.text, line); })
      .def_static("load", [](const Path& path) { return Plugin::load(path.text); })
      .def_static("from_composition",
                  [](const std::string& name, const OnnxModel& graph, const nb::dict& defaults) {
                    return Plugin::from_composition(name, graph, to_attributes(defaults));
                  })
      .def("with_composition", &Plugin::with_composition)
      .def("name", &Plugin::name)
      .def("add_to", &Plugin::add_to)
      .def("check", check, "inputs"_a, "expected"_a, "attributes"_a, "tolerance"_a.none(), "device"_a);
}

}  // namespace tenon::python
