// Graph surgery and the network builder. tenon._model gives them their Python form.
#include <nanobind/stl/variant.h>

#include "binding.h"
#include "tenon/network.h"

namespace tenon::python {
namespace {

using Names = std::vector<std::string>;

AttributeValue to_attribute(const std::string& name, nb::handle value) {
  if (nb::hasattr(value, "__dlpack__")) return to_tensor(value);
  std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>, Names> plain;
  if (!nb::try_cast(value, plain)) {
    fail(ErrorCode::kInvalidArgument,
         "the attribute {} must be a number, text, a list of one of those, or an array, not {}", quote(name),
         quote(nb::repr(value).c_str()));
  }
  return std::visit([](auto& chosen) { return AttributeValue(std::move(chosen)); }, plain);
}

nb::tuple to_python(const TensorDeclaration& tensor) {
  return nb::make_tuple(tensor.name, tensor.dtype, nb::tuple(nb::cast(tensor.shape)));
}

TensorDeclaration to_declaration(nb::handle tensor) {
  return {nb::cast<std::string>(tensor[0]), dtype_named(nb::cast<std::string>(tensor[1])),
          nb::cast<std::vector<DeclaredSize>>(tensor[2])};
}

/// Runs an edit on a copy, so that other threads may use the model meanwhile.
template <class... Arguments>
auto unlocked(void (OnnxModel::*edit)(Arguments...)) {
  return [edit](OnnxModel& model, Arguments... arguments) {
    OnnxModel copy = model;
    {
      const WithoutGil scope;
      (copy.*edit)(arguments...);
    }
    model = copy;
  };
}

void bind_model(nb::module_& module) {
  nb::class_<OnnxModel>(module, "Model")
      .def_static(
          "load", [](const Path& path) { return OnnxModel::load(path.text); }, ReleasesGil())
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) { return OnnxModel::from_bytes({bytes.c_str(), bytes.size()}); })
      .def("copy", [](const OnnxModel& model) { return model; })
      .def("save",
           [](const OnnxModel& model, const Path& path) {
             const OnnxModel copy = model;  // NOLINT(performance-unnecessary-copy-initialization)
             const WithoutGil scope;
             copy.save(path.text);
           })
      .def("to_bytes",
           [](const OnnxModel& model) {
             const std::string bytes = model.to_bytes();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("input_names", &OnnxModel::input_names)
      .def("output_names", &OnnxModel::output_names)
      .def("tensors",
           [](const OnnxModel& model) {
             nb::list tensors;
             for (const TensorDeclaration& tensor : model.tensors()) tensors.append(to_python(tensor));
             return tensors;
           })
      .def("extract", unlocked(&OnnxModel::extract))
      .def("expose", unlocked(&OnnxModel::expose))
      .def("rename", unlocked(&OnnxModel::rename))
      .def("set_input_shapes", unlocked(&OnnxModel::set_input_shapes))
      .def("make_batch_dynamic", unlocked(&OnnxModel::make_batch_dynamic))
      .def("simplify", unlocked(&OnnxModel::simplify))
      .def("replace",
           [](OnnxModel& model, const Names& inputs, const Names& outputs, const std::string& op,
              const nb::dict& attributes) { model.replace(inputs, outputs, op, to_attributes(attributes)); });
}

void bind_builder(nb::module_& module) {
  using Net = NetworkBuilder;
  using Name = const std::string&;
  nb::class_<Net>(module, "Builder")
      .def_static("from_file", [](const Path& path, int opset) { return Net(read_weights(path.text), opset); })
      .def_static("from_arrays",
                  [](const nb::dict& arrays, int opset) {
                    TensorMap weights;
                    for (const auto& [name, array] : arrays) weights[nb::cast<std::string>(name)] = to_tensor(array);
                    return Net(std::move(weights), opset);
                  })
      .def("input", [](Net& net, Name name, Name dtype,
                       const std::vector<DeclaredSize>& shape) { return net.input(name, dtype_named(dtype), shape); })
      .def("output", &Net::output)
      .def("constant", [](Net& net, nb::handle array) { return net.constant(to_tensor(array)); })
      .def("weight", &Net::weight)
      .def("has_weight", &Net::has_weight)
      .def("unused_weights", &Net::unused_weights)
      .def("describe", [](const Net& net, Name x) { return to_python(net.describe(x)); })
      .def("op", [](Net& net, Name type, const Names& inputs, const nb::dict& attributes,
                    int count) { return net.op_with_outputs(type, inputs, to_attributes(attributes), count); })
      .def("custom_op",
           [](Net& net, Name type, const Names& inputs, const nb::dict& attributes, const nb::list& outputs) {
             std::vector<TensorDeclaration> declared;
             for (const nb::handle output : outputs) declared.push_back(to_declaration(output));
             return net.custom_op(type, inputs, to_attributes(attributes), declared);
           })
      .def("conv", [](Net& net, Name x, Name layer, int64_t stride, int64_t padding,
                      int64_t dilation) { return net.conv(x, layer, {stride, padding, dilation}); })
      .def("linear", &Net::linear)
      .def("batch_norm", &Net::batch_norm)
      .def("layer_norm", &Net::layer_norm)
      .def("max_pool", [](Net& net, Name x, int64_t size, int64_t stride, int64_t padding,
                          int64_t dilation) { return net.max_pool(x, size, {stride, padding, dilation}); })
      .def("reshape", &Net::reshape)
      .def("finish", &Net::finish);
}

}  // namespace

AttributeMap to_attributes(const nb::dict& attributes) {
  AttributeMap map;
  for (const auto& [key, value] : attributes) {
    const auto name = nb::cast<std::string>(key);
    map[name] = to_attribute(name, value);
  }
  return map;
}

void bind_models(nb::module_& module) {
  bind_model(module);
  bind_builder(module);
}

}  // namespace tenon::python
