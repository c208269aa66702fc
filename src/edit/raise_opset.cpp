// Each rule carries one operator over one change in ONNX's list of versions. Most changes only allow more types or add
// an attribute whose default is the old behaviour, and need no rule.
#include <algorithm>
#include <limits>
#include <utility>

#include "edit/links.h"
#include "edit/rewrites.h"
#include "edit/types.h"

namespace tenon::edit {
namespace {

/// Earlier ones broadcast by attributes.
constexpr int64_t kOldestOpset = 7;

using Integers = std::vector<int64_t>;

/// One node being carried over, with the nodes that go before and after it.
struct Upgrade {
  Node node;
  Names& names;
  const Types* types;  ///< Null inside subgraphs and functions.
  std::vector<Node> before, after;

  [[noreturn]] void refuse(std::string_view why) const {
    fail(ErrorCode::kUnsupported, "node {} ({}) {}", quote(node.label()), printable(node.type), why);
  }
  const TensorType* input_type() const { return types ? types->find(node.input(0)) : nullptr; }

  template <class T>
  std::optional<T> take(const std::string& key) {
    const auto entry = node.attributes.extract(key);
    if (entry.empty()) return std::nullopt;
    if (!std::holds_alternative<T>(entry.mapped())) refuse(tenon::format("does not give its '{}' outright", key));
    return std::get<T>(entry.mapped());
  }

  std::string add_before(Node added) {
    added.outputs = {names.fresh(node.output() + "_" + added.type)};
    return before.emplace_back(std::move(added)).output();
  }
  /// As a node, since a function has no initializers.
  std::string constant(Tensor tensor) {
    return add_before({"Constant", {}, {}, {{"value", Constant{std::move(tensor)}}}});
  }
  void set_input(size_t index, std::string name) {
    node.inputs.resize(std::max(node.inputs.size(), index + 1));
    node.inputs[index] = std::move(name);
  }
  void move_integers(const std::string& key, size_t index) {
    if (const auto list = take<Integers>(key))
      set_input(index, constant(tensor_from_integers(DType::kI64, {std::ssize(*list)}, *list)));
  }
  /// The input that it becomes has the type of the first.
  void move_real(const std::string& key, size_t index) {
    const std::optional<float> value = take<float>(key);
    if (!value) return;
    if (!input_type()) refuse("has an input whose type is not known");
    set_input(index, constant(tensor_from_doubles(input_type()->dtype, {}, std::vector<double>{*value})));
  }
};

void move_axes(Upgrade& up) { up.move_integers("axes", 1); }

void clip_11(Upgrade& up) {
  up.move_real("min", 1);
  up.move_real("max", 2);
}

void pad_11(Upgrade& up) {
  up.move_integers("pads", 1);
  if (up.node.get("value", 1.0F) == 0) up.take<float>("value");
  up.move_real("value", 2);
}

void slice_10(Upgrade& up) {
  up.move_integers("starts", 1);
  up.move_integers("ends", 2);
  up.move_integers("axes", 3);
}

void top_k_10(Upgrade& up) {
  up.node.attributes["k"] = Integers{up.take<int64_t>("k").value_or(1)};
  up.move_integers("k", 1);
}

void upsample_9(Upgrade& up) {
  const std::vector<float> scales = up.take<std::vector<float>>("scales").value_or(std::vector<float>());
  const std::vector<double> values(scales.begin(), scales.end());
  up.set_input(1, up.constant(tensor_from_doubles(DType::kF32, {std::ssize(values)}, values)));
}

void resize_11(Upgrade& up) {
  // At opset 10 the nearest element is the one below when an axis grows, and the one above when it shrinks.
  const TensorType* scales = up.types ? up.types->find(up.node.input(1)) : nullptr;
  if (up.node.get<std::string>("mode", "nearest") == "nearest" && scales && scales->value &&
      std::ranges::any_of(to_doubles(*scales->value), [](double scale) { return scale < 1; }))
    up.refuse("shrinks an axis, which runtimes round differently");
  up.node.inputs = {up.node.input(0), up.constant(Tensor()), up.node.input(1)};
  up.node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
  up.node.attributes["nearest_mode"] = std::string("floor");
}

void resize_13(Upgrade& up) {
  if (up.node.get<std::string>("coordinate_transformation_mode", "") == "tf_half_pixel_for_nn")
    up.refuse("uses tf_half_pixel_for_nn, which was withdrawn");
  // An empty tensor of scales stood for none.
  if (!up.node.input(3).empty()) up.set_input(2, "");
}

/// Before opset 13, the input was flattened to a matrix at the axis.
void softmax_13(Upgrade& up) {
  const int64_t axis = up.take<int64_t>("axis").value_or(1);
  up.node.attributes["axis"] = int64_t{-1};
  if (axis == -1 || (up.input_type() && axis == up.input_type()->rank() - 1)) return;
  const std::string shape = up.add_before({"Shape", {up.node.input(0)}});
  up.node.inputs = {up.add_before({"Flatten", {up.node.input(0)}, {}, {{"axis", axis}}})};
  const std::string flat = up.names.fresh(up.node.output() + "_flat");
  up.after.push_back({"Reshape", {flat, shape}, std::exchange(up.node.outputs, {flat})});
}

void batch_norm_9(Upgrade& up) {
  if (up.take<int64_t>("spatial").value_or(1) != 1) up.refuse("is not spatial");
}

void batch_norm_14(Upgrade& up) {
  if (!up.node.output(1).empty()) up.refuse("is in training mode");
  up.node.outputs.resize(1);
}

void split_18(Upgrade& up) {
  if (up.node.input(1).empty()) up.node.attributes["num_outputs"] = std::ssize(up.node.outputs);
}

void grid_sample_20(Upgrade& up) {
  if (const auto mode = up.take<std::string>("mode"))
    up.node.attributes["mode"] = mode->starts_with("bi") ? mode->substr(2) : *mode;
}

void refuse_changed(Upgrade& up) { up.refuse("has changed its meaning since"); }

struct Rule {
  int64_t version;
  std::string_view type;
  void (*apply)(Upgrade&);
};

constexpr Rule kRules[] = {
    {9, "BatchNormalization", batch_norm_9},
    {9, "Scan", refuse_changed},
    {9, "Upsample", upsample_9},
    {10, "Slice", slice_10},
    {10, "TopK", top_k_10},
    {10, "Upsample", [](Upgrade& up) { up.node.type = "Resize"; }},
    {11, "Clip", clip_11},
    {11, "Pad", pad_11},
    {11, "Resize", resize_11},
    {11, "Scatter", [](Upgrade& up) { up.node.type = "ScatterElements"; }},
    {12, "Dropout", [](Upgrade& up) { up.node.attributes.erase("ratio"); }},
    {13, "Hardmax", softmax_13},
    {13, "LogSoftmax", softmax_13},
    {13, "ReduceSum", move_axes},
    {13, "Resize", resize_13},
    {13, "Softmax", softmax_13},
    {13, "Split", [](Upgrade& up) { up.move_integers("split", 1); }},
    {13, "Squeeze", move_axes},
    {13, "Unsqueeze", move_axes},
    {14, "BatchNormalization", batch_norm_14},
    {16, "RoiAlign",
     [](Upgrade& up) { up.node.attributes["coordinate_transformation_mode"] = std::string("output_half_pixel"); }},
    {18, "ReduceL1", move_axes},
    {18, "ReduceL2", move_axes},
    {18, "ReduceLogSum", move_axes},
    {18, "ReduceLogSumExp", move_axes},
    {18, "ReduceMax", move_axes},
    {18, "ReduceMean", move_axes},
    {18, "ReduceMin", move_axes},
    {18, "ReduceProd", move_axes},
    {18, "ReduceSumSquare", move_axes},
    {18, "Split", split_18},
    {20, "DFT", refuse_changed},
    {20, "GridSample", grid_sample_20},
    {21, "GroupNormalization", refuse_changed},
};

void raise(Body& body, int64_t from, int64_t to, Names& names, const Types* types) {
  for (Node& node : std::exchange(body.nodes, {})) {
    change_subgraphs(node, [&](Body& inner) { raise(inner, from, to, names, nullptr); });
    Upgrade up{std::move(node), names, types};
    for (const Rule& rule : kRules)
      if (from < rule.version && rule.version <= to && up.node.is(rule.type)) rule.apply(up);
    up.before.push_back(std::move(up.node));
    for (auto* nodes : {&up.before, &up.after}) std::ranges::move(*nodes, std::back_inserter(body.nodes));
  }
}

}  // namespace

int64_t ir_version_for(int64_t opset) {
  constexpr std::pair<int64_t, int64_t> kFirstOpsets[] = {{25, 13}, {24, 12}, {23, 11}, {21, 10}, {19, 9}, {15, 8}};
  for (const auto& [first, version] : kFirstOpsets)
    if (opset >= first) return version;
  return 7;
}

void raise_opset(Model& model, int64_t version) {
  TENON_ASSERT(version <= kNewestRaisedOpset);
  const int64_t from = model.opset();
  if (from >= version) return;
  Model raised = model;
  try {
    if (from != 0 && from < kOldestOpset) fail(ErrorCode::kUnsupported, "that is older than opset {}", kOldestOpset);
    const Types types = from < 13 ? infer_types(model) : Types();
    Names names(raised.graph);
    raise(raised.graph, from, version, names, &types);
    for (Function& function : raised.functions) {
      if (!function.opsets.contains("") || function.opsets[""] >= version) continue;
      Names own_names(function.body);
      raise(function.body, std::exchange(function.opsets[""], version), version, own_names, nullptr);
    }
  } catch (const Error& error) {
    fail(error.code(), "the model {} has to go from opset {} to {}, but {}. Export it at opset {} or later",
         quote(model.name), from, version, error.what(), version);
  }
  absorb_constant_nodes(raised.graph);
  raised.opsets[""] = version;
  raised.ir_version = std::max(raised.ir_version, ir_version_for(version));
  model = std::move(raised);
}

}  // namespace tenon::edit
