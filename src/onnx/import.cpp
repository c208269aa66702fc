#include "onnx/import.h"

#include <algorithm>
#include <sstream>

#include "base/size_faults.h"
#include "onnx/batch_check.h"
#include "onnx/importer.h"
#include "onnx/inputs.h"
#include "onnx/operators.h"
#include "onnx/range_search.h"
#include "onnx/sparse_network.h"

namespace tenon {
namespace onnx {
namespace {

bool fits(const Tensor& tensor, const SettledInput& input) {
  const auto is_inside = [](int64_t size, const SettledInput::Axis& axis) {
    return axis.range.min <= size && size <= axis.range.max;
  };
  return tensor.dtype() == input.dtype && std::ranges::equal(tensor.shape(), input.axes, is_inside);
}

ImportedModel lower_model(const Model& model, const std::vector<SettledInput>& inputs, const TensorMap& known_inputs,
                          WidenedBatch* batch, const SizeRules* rules) {
  ImportedModel imported{.metadata = model.metadata};
  Graph& graph = imported.graph;
  Builder builder(graph);
  declare_inputs(builder, inputs);

  Importer importer(model, graph, batch, rules);
  Scope scope{.graph = model.graph, .opset = model.opset()};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, value] = graph.inputs[i];
    scope.values[name] = value;
    if (!inputs[i].axes.empty() && inputs[i].axes[0].widened_batch) batch->size = graph[value].shape[0];
    // A tensor of the wrong type or shape is left for the run to refuse.
    const auto known = known_inputs.find(name);
    if (known != known_inputs.end() && fits(known->second, inputs[i])) importer.folder().assume(value, known->second);
  }

  const std::vector<Operand> outputs = importer.lower_graph(scope);
  std::set<std::string_view> seen;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model.graph.outputs[i].name;
    if (const Codes* narrow = std::get_if<Codes>(&outputs[i]))
      fail(ErrorCode::kUnsupported, "output {} has {} bits, which is not supported. Cast it to 8 bits in the model",
           quote(name), narrow->bits);
    const ValueId* value = std::get_if<ValueId>(&outputs[i]);
    if (!value)
      fail(ErrorCode::kUnsupported, "output {} is not a tensor. Export the model with tensors as its outputs",
           quote(name));
    if (seen.insert(name).second) builder.output(name, *value);
  }
  for (const ValueId input : importer.folder().assumptions_used())
    imported.notices.push_back(tenon::format(
        "the value of input {} shapes the network, so it is fixed at the one given", quote(graph[input].name)));
  for (const Symbol& symbol : graph.symbols)
    if (const std::optional<std::string> node = limited_node(symbol);
        node && rules && !rules->max_sizes.contains(*node) && !rules->max_sizes.contains(""))
      imported.unbounded.insert(*node);
  importer.folder().finish();
  verify(graph);
  return imported;
}

/// Empty unless the options widen a batch. Throws unless doing so keeps each sample's result.
std::optional<WidenedBatch> try_widened_batch(const Model& model, const std::vector<SettledInput>& inputs,
                                              const TensorMap& known_inputs, const SizeRules& rules) {
  std::vector<SettledInput> symbolic = inputs;
  std::optional<WidenedBatch> batch;
  for (SettledInput& input : symbolic) {
    if (input.axes.empty() || !input.axes[0].widened_batch) continue;
    input.axes[0].range.min = 1;
    batch.emplace();
  }
  if (!batch) return batch;
  try {
    const ImportedModel trial = lower_model(model, symbolic, known_inputs, &*batch, nullptr);
    check_samples_are_independent(trial.graph, batch->size);
  } catch (const Error& error) {
    // A model that fails at its own batch too has a fault that the user should hear of first.
    for (SettledInput& input : symbolic)
      if (!input.axes.empty() && input.axes[0].widened_batch) input.axes[0] = {};
    lower_model(model, symbolic, known_inputs, nullptr, &rules);
    fail(ErrorCode::kInvalidArgument,
         "the model fixes its batch at 1, and that cannot be changed safely: {}. Export it with a dynamic batch, or "
         "keep the batch at 1",
         error.what());
  }
  batch->is_first_import = false;
  return batch;
}

/// Ultralytics' dynamic exports leave the image's size open, and record the one that they were made for.
ImportOptions with_recorded_size(const Model& model, ImportOptions options, std::vector<std::string>& notices) {
  const auto recorded = model.metadata.find("imgsz");
  if (recorded == model.metadata.end() || !options.shapes.empty() || !options.known_inputs.empty() ||
      model.graph.inputs.size() != 1) {
    return options;
  }
  const Declaration& input = model.graph.inputs.front();
  const std::vector<Extent> declared = input.shape.value_or(std::vector<Extent>());
  std::istringstream text(recorded->second);
  char open = 0, comma = 0;
  int64_t height = 0, width = 0;
  if (!(text >> open >> height >> comma >> width) || open != '[' || height < 1 || width < 1 || declared.size() != 4 ||
      !declared[1].size || declared[2].size || declared[3].size) {
    return options;
  }
  const std::vector<int64_t> sizes = {declared[0].size.value_or(1), *declared[1].size, height, width};
  for (const int64_t size : sizes) options.shapes[input.name].push_back({size, size, size});
  notices.push_back(tenon::format("input {} is dynamic, taken as {} from the metadata. For other sizes, give --shape",
                                  quote(input.name), join(sizes, "x")));
  return options;
}

/// The model's inputs, then the initializers that it also lists as inputs and that the options give values for.
std::vector<Declaration> inputs_to_give(const Model& model, const ImportOptions& options) {
  std::vector<Declaration> inputs = model.graph.inputs;
  const std::vector<Declaration>& listed = model.graph.declarations;
  for (const auto& [name, tensor] : options.known_inputs) {
    const auto stored = model.graph.initializers.find(name);
    const auto declared = std::find_if(listed.rbegin(), listed.rend(),
                                       [&, &wanted = name](const Declaration& one) { return one.name == wanted; });
    if (stored != model.graph.initializers.end() && (stored->second.is_input || model.ir_version < 4) &&
        declared != listed.rend())
      inputs.push_back(*declared);
  }
  return inputs;
}

}  // namespace
}  // namespace onnx

ImportedModel import_model(const SourceModel& source, const ImportOptions& options) {
  return import_model(onnx::load_model(source), options);
}

ImportedModel import_model(const onnx::Model& model, const ImportOptions& options) {
  if (model.graph.outputs.empty())
    fail(ErrorCode::kInvalidFile, "the model {} has no outputs. Export it again", quote(model.name));
  if (is_sparse_network(model)) return SparseNetwork(model).import(options);
  onnx::require_supported_operators(model);
  std::vector<std::string> notices;
  const std::vector<onnx::SettledInput> inputs = onnx::settle_inputs(
      onnx::inputs_to_give(model, options), onnx::with_recorded_size(model, options, notices), notices);
  ImportedModel imported =
      onnx::import_within_ranges(inputs, [&](const std::vector<onnx::SettledInput>& sized, bool is_last_resort) {
        const onnx::SizeRules rules = {options.max_sizes, is_last_resort};
        std::optional<onnx::WidenedBatch> batch = onnx::try_widened_batch(model, sized, options.known_inputs, rules);
        return onnx::lower_model(model, sized, options.known_inputs, batch ? &*batch : nullptr, &rules);
      });
  imported.notices.insert(imported.notices.begin(), notices.begin(), notices.end());
  return imported;
}

}  // namespace tenon
