#include "onnx/lowering.h"

#include <algorithm>

#include "onnx/agreement.h"
#include "onnx/importer.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {

Lowering::Lowering(Importer& importer, Scope& scope, const Node& node, std::vector<Operand> inputs)
    : Builder(importer.graph()),
      importer_(importer),
      scope_(scope),
      node_(node),
      inputs_(std::move(inputs)),
      inputs_read_(inputs_.size()),
      outputs_(node.outputs.size()),
      attributes_(scope.resolve(node.attributes)) {
  set_origins({origin()});
}

std::string Lowering::origin() const { return scope_.prefix + node_.label(); }

int64_t Lowering::opset() const { return scope_.opset; }

bool Lowering::has_input(int index) const {
  return index < input_count() && !std::holds_alternative<std::monostate>(inputs_[index]);
}

const Operand& Lowering::operand(int index) {
  if (index >= input_count()) fail(ErrorCode::kInvalidFile, "input {} is missing", index);
  inputs_read_[index] = true;
  return inputs_[index];
}

ValueId Lowering::input(int index) {
  if (!has_input(index)) fail(ErrorCode::kInvalidFile, "input {} is missing", index);
  if (const Codes* narrow = std::get_if<Codes>(&operand(index)))
    fail(ErrorCode::kUnsupported,
         "input {} has {} bits, which this operator does not take. Dequantise or cast it first", index, narrow->bits);
  const ValueId* value = std::get_if<ValueId>(&operand(index));
  if (!value) fail(ErrorCode::kInvalidFile, "input {} is a sequence, but a tensor is needed", index);
  return *value;
}

std::optional<ValueId> Lowering::optional_input(int index) {
  return has_input(index) ? std::optional(input(index)) : std::nullopt;
}

std::vector<ValueId> Lowering::inputs(int first) {
  std::vector<ValueId> values = {input(first)};
  for (int index = first + 1; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

Sequence Lowering::sequence(int index) {
  if (std::holds_alternative<PackedList>(operand(index)))
    fail(ErrorCode::kUnsupported,
         "input {} is a sequence whose length only the run knows, and this needs a fixed one. Give --shape fixed sizes",
         index);
  const Sequence* items = std::get_if<Sequence>(&operand(index));
  if (!items) fail(ErrorCode::kInvalidFile, "input {} is not a sequence", index);
  return *items;
}

Codes Lowering::codes(int index) {
  if (const Codes* narrow = std::get_if<Codes>(&operand(index))) return *narrow;
  const ValueId x = input(index);
  return {x, dtype(x), static_cast<int>(8 * size_of(dtype(x))), shape(x)};
}

bool Lowering::wants_output(int index) const { return index < output_count() && !node_.outputs[index].empty(); }

void Lowering::set_output(int index, Operand value) {
  if (index < output_count()) outputs_[index] = std::move(value);
}

const Attribute* Lowering::read_attribute(std::string_view name, size_t kind) {
  static constexpr std::string_view kKinds[std::variant_size_v<Attribute>] = {
      "an integer",        "a float",  "a string", "a list of integers", "a list of floats",
      "a list of strings", "a tensor", "a graph",  "a reference",        "of another kind"};
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return nullptr;
  if (found->second.index() != kind)
    fail(ErrorCode::kInvalidFile, "the attribute '{}' should be {}, but is {}", name, kKinds[kind],
         kKinds[found->second.index()]);
  attributes_read_.insert(found->first);
  return &found->second;
}

int64_t Lowering::integer(std::string_view name, int64_t fallback) {
  return attribute<int64_t>(name).value_or(fallback);
}

double Lowering::real(std::string_view name, float fallback) { return attribute<double>(name).value_or(fallback); }

std::optional<std::vector<int64_t>> Lowering::integers(std::string_view name) {
  return attribute<std::vector<int64_t>>(name);
}

std::string Lowering::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string text = attribute<std::string>(name).value_or("");
  if (text.empty()) return std::string(*choices.begin());
  if (std::find(choices.begin(), choices.end(), text) == choices.end())
    fail(ErrorCode::kUnsupported, "the attribute '{}' is {}, and must be one of: {}", name, quote(text),
         join(choices, ", "));
  return text;
}

std::optional<Tensor> Lowering::tensor(std::string_view name) {
  const std::optional<Constant> stored = attribute<Constant>(name);
  if (stored && stored->foreign_type != 0) to_dtype(stored->foreign_type);
  return stored ? std::optional(stored->tensor) : std::nullopt;
}

const Body& Lowering::subgraph(std::string_view name) { return *required<std::shared_ptr<const Body>>(name); }

void Lowering::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) attributes_read_.emplace(name);
}

void Lowering::only(std::string_view name, int64_t supported) {
  if (const int64_t value = integer(name, supported); value != supported)
    fail(ErrorCode::kUnsupported, "the attribute '{}' is {}, and only {} is supported. Export the model without it",
         name, value, supported);
}

Attributes Lowering::passed_on(std::initializer_list<std::string_view> names) {
  ignore(names);
  Attributes found;
  for (const std::string_view name : names)
    if (const auto entry = attributes_.find(name); entry != attributes_.end()) found.insert(*entry);
  return found;
}

std::optional<std::vector<int64_t>> Lowering::integers_moved(std::string_view name, int64_t since, int index) {
  if (opset() < since) return integers(name);
  return has_input(index) ? std::optional(known_integers(input(index))) : std::nullopt;
}

void Lowering::fail_unknown(ValueId value) {
  const std::string name = quote(graph()[value].name);
  const std::vector<std::string> inputs = importer_.folder().inputs_behind(value);
  if (inputs.empty())
    fail(ErrorCode::kUnsupported,
         "the value of {} is needed before the run, but it depends on a dynamic size. Give --shape fixed sizes", name);
  fail(ErrorCode::kUnsupported,
       "the value of {} is needed before the run, but it depends on the input {}. Make it a constant of the model; "
       "or, for an input of a few elements, run the model directly with that input given",
       name, join(inputs, " and ", quote));
}

Tensor Lowering::known_tensor(ValueId value) {
  std::optional<Tensor> known = importer_.folder().tensor(value);
  if (!known) fail_unknown(value);
  return std::move(*known);
}

Shape Lowering::known_dims(ValueId value) {
  constexpr int64_t kMaxSizes = 1 << 20;
  if (product(shape(value)).max() > kMaxSizes)
    fail(ErrorCode::kInvalidFile, "{} is too long for a list of sizes", quote(graph()[value].name));
  std::optional<Shape> known = importer_.folder().dims(value);
  if (!known) fail_unknown(value);
  return std::move(*known);
}

Dim Lowering::known_dim(ValueId value) {
  if (product(shape(value)) != 1)
    fail(ErrorCode::kInvalidFile, "{} should be one number, but has the shape {}", quote(graph()[value].name),
         to_string(shape(value)));
  return known_dims(value)[0];
}

int64_t Lowering::reserve_steps(const Dim& count) {
  if (!count.is_constant())
    fail(ErrorCode::kUnsupported, "it is unrolled, so its length cannot be the dynamic {}. Give --shape a fixed size",
         count.to_string());
  // A step can be twenty primitives.
  constexpr int64_t kMaxLength = 16384;
  if (count.constant() > kMaxLength)
    fail(ErrorCode::kUnsupported, "it would be unrolled to {} steps, and the limit is {}. Use a shorter sequence",
         count.constant(), kMaxLength);
  importer_.count_steps(count.constant());
  return count.constant();
}

bool Lowering::is_fixed(ValueId value) { return importer_.folder().is_constant(value); }

std::optional<Dim> Lowering::widened_batch(ValueId x) { return importer_.widened_batch(x); }

ValueId Lowering::elementwise(std::vector<ValueId> inputs, const Formula& formula) {
  Shape whole;
  for (const ValueId input : inputs) whole = broadcast_in_run(*this, whole, shape(input));
  for (ValueId& input : inputs) input = stretched(*this, input, whole);
  return Builder::elementwise(std::move(inputs), formula);
}

ValueId Lowering::concat(std::vector<ValueId> parts, int axis) {
  const auto fits = [&](ValueId part) { return rank(part) == rank(parts[0]) && axis >= 0 && axis < rank(part); };
  if (parts.empty() || !std::ranges::all_of(parts, fits)) return Builder::concat(std::move(parts), axis);
  Shape common = shape(parts[0]);
  for (const ValueId part : parts) std::ranges::transform(common, graph()[part].shape, common.begin(), tighter);
  for (ValueId& part : parts) {
    common[axis] = shape(part)[axis];
    part = conformed(*this, part, common);
  }
  return Builder::concat(std::move(parts), axis);
}

ValueId Lowering::matmul(ValueId a, ValueId b, std::optional<ValueId> bias) {
  if (rank(a) == 0 || rank(b) == 0) return Builder::matmul(a, b, bias);
  const int across = rank(a) - 1, down = std::max(rank(b) - 2, 0);
  const Dim depth = tighter(shape(a)[across], shape(b)[down]);
  a = conformed(*this, a, across, depth);
  b = conformed(*this, b, down, depth);
  if (rank(a) > 2 && rank(b) > 2) {
    const Shape batch = broadcast_in_run(*this, sub_shape(shape(a), 0, across - 1), sub_shape(shape(b), 0, down));
    for (ValueId* x : {&a, &b}) *x = stretched(*this, *x, joined(batch, sub_shape(shape(*x), rank(*x) - 2)));
  }
  return Builder::matmul(a, b, bias);
}

ValueId Lowering::map(std::vector<ValueId> inputs, DType dtype, Shape shape, const Expr& expr) {
  return add(Map{expr}, std::move(inputs), dtype, std::move(shape));
}

ValueId Lowering::standard(const std::string& type, std::vector<Operand> inputs, Attributes attributes, int64_t opset) {
  return standard_outputs(1, type, std::move(inputs), std::move(attributes), opset).front();
}

std::vector<ValueId> Lowering::standard_outputs(int count, const std::string& type, std::vector<Operand> inputs,
                                                Attributes attributes, int64_t opset) {
  const Node node = {type, std::vector<std::string>(inputs.size()), std::vector<std::string>(count, type),
                     std::move(attributes), node_.label()};
  const Operator* op = find_operator(node, opset);
  TENON_ASSERT(op != nullptr);
  Scope scope{.graph = scope_.graph, .opset = opset, .prefix = scope_.prefix};
  Lowering part(importer_, scope, node, std::move(inputs));
  op->lower(part);
  std::vector<ValueId> outputs;
  for (const Operand& output : part.finish()) outputs.push_back(tensor_in(output));
  return outputs;
}

std::vector<Operand> Lowering::inline_graph(const Body& graph, const std::vector<Operand>& inputs) {
  if (inputs.size() != graph.inputs.size())
    fail(ErrorCode::kInvalidFile, "its subgraph takes {} inputs, but gets {}", graph.inputs.size(), inputs.size());
  Scope inner{.graph = graph, .parent = &scope_, .opset = scope_.opset, .prefix = scope_.prefix};
  for (size_t i = 0; i < inputs.size(); ++i) inner.values[graph.inputs[i].name] = inputs[i];
  return importer_.lower_graph(inner);
}

std::vector<Operand> Lowering::finish() {
  const std::string version = node_.domain.empty() ? tenon::format(" at opset {}", opset()) : "";
  for (const auto& [name, value] : attributes_)
    if (!attributes_read_.contains(name))
      fail(ErrorCode::kUnsupported, "the attribute {} is not supported{}. Export the model without it", quote(name),
           version);
  for (int index = 0; index < input_count(); ++index)
    if (has_input(index) && !inputs_read_[index])
      fail(ErrorCode::kUnsupported, "input {}, {}, is more than the operator takes{}", index,
           quote(node_.inputs[index]), node_.domain.empty() ? version : " in Tenon. Export the model without it");
  std::vector<Operand> outputs;
  for (int index = 0; index < output_count(); ++index) {
    if (wants_output(index) && !outputs_[index])
      fail(ErrorCode::kUnsupported, "output {}, {}, is not supported. Export the model for inference", index,
           quote(node_.outputs[index]));
    outputs.push_back(outputs_[index].value_or(Operand()));
  }
  return outputs;
}

}  // namespace tenon::onnx
