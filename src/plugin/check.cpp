#include <cmath>
#include <utility>

#include "compiler/build.h"
#include "driver/device.h"
#include "edit/files.h"
#include "edit/public_forms.h"
#include "edit/surgery.h"
#include "tenon/plugin.h"

namespace tenon {
namespace {

constexpr int kOpset = 13;

edit::Model model_of_one_node(const std::string& name, const std::vector<Tensor>& inputs, size_t outputs,
                              const AttributeMap& attributes) {
  edit::Model model = {.name = name, .opsets = {{"", kOpset}}};
  edit::Node node = {.name = name};
  edit::set_operator(node, name, model);
  edit::set_attributes(node, attributes);
  for (const Tensor& input : inputs) {
    node.inputs.push_back(format("input {}", node.inputs.size()));
    model.graph.inputs.push_back({node.inputs.back(), static_cast<int>(input.dtype()),
                                  edit::to_extents({input.shape().begin(), input.shape().end()})});
  }
  while (node.outputs.size() < outputs)
    model.graph.outputs.push_back({node.outputs.emplace_back(format("output {}", node.outputs.size()))});
  model.graph.nodes.push_back(std::move(node));
  return model;
}

std::vector<int64_t> position_of(int64_t index, std::vector<int64_t> shape) {
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) index /= std::exchange(*size, index % *size);
  return shape;
}

/// The reference may compute in a wider type.
std::string difference(const Tensor& actual, const Tensor& expected, std::optional<double> tolerance) {
  const DType dtype = actual.dtype();
  if (actual.shape() != expected.shape() || is_float(dtype) != is_float(expected.dtype()))
    return format("is {}, and the reference's is {}", describe(actual), describe(expected));
  const std::vector<double> got = to_doubles(actual), wanted = to_doubles(expected);
  const std::vector<int64_t> got_whole = to_integers(actual), wanted_whole = to_integers(expected);
  const double share = tolerance.value_or(dtype == DType::kF16 ? 2e-3 : size_of(dtype) < 4 ? 2e-2 : 1e-5);
  double typical = 0;
  for (const double value : wanted)
    typical += std::isfinite(value) ? std::abs(value) / static_cast<double>(wanted.size()) : 0;
  const auto is_close = [&](size_t i) {
    if (!is_float(dtype)) return got_whole[i] == wanted_whole[i];
    if (!std::isfinite(wanted[i])) return got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    return std::abs(got[i] - wanted[i]) <= share * (std::abs(wanted[i]) + typical);
  };
  size_t wrong = 0, first = 0;
  for (size_t i = got.size(); i-- > 0;)
    if (!is_close(i)) ++wrong, first = i;
  if (wrong == 0) return {};
  return format("differs in {} of {} elements, first at [{}]: {:.9g}, where the reference has {:.9g}", wrong,
                got.size(), join(position_of(static_cast<int64_t>(first), actual.shape()), ", "), got[first],
                wanted[first]);
}

}  // namespace

std::string Plugin::check(const std::vector<Tensor>& inputs, const Reference& reference,
                          const CheckOptions& options) const {
  const std::vector<Tensor> expected = reference(inputs);
  if (expected.empty()) fail(ErrorCode::kInvalidArgument, "the reference of {} gave no tensor", quote(name_));
  const OnnxModel model = add_to(OnnxModel(model_of_one_node(name_, inputs, expected.size(), options.attributes)));
  const ModelFile file = {.model = edit::to_source(model.content())};
  // A kernel gets the types that it was given, and a composition's products are exact.
  BuildRequest request = {.options = {.precision = cuda_.empty() ? Precision::kFp32 : Precision::kTf32}};
  if (options.device.empty() && !has_gpu() && !cuda_.empty()) {
    build_engine(file, {.environment = {.architectures = {"sm_80"}}});
    fail(ErrorCode::kNoDevice, "the plugin {} compiles, but only a GPU can run it{}.\n{}", quote(name_),
         composition_ ? "; the device \"cpu\" checks its composition" : "", why_no_gpu());
  }
  if (options.device.empty() ? has_gpu() : options.device != "cpu")
    request.environment.device = options.device.empty() ? 0 : find_device(options.device);

  TensorMap named;
  for (const Tensor& input : inputs) named.emplace(format("input {}", named.size()), input);
  const TensorMap outputs = open_executor(file, request)->run(named);
  std::vector<std::string> faults;
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string fault = difference(outputs.at(format("output {}", i)), expected[i], options.tolerance);
    if (!fault.empty()) faults.push_back(format("output {} of {} {}", i, quote(name_), fault));
  }
  return join(faults, "\n");
}

}  // namespace tenon
