// The nodes of a sparse network. They claim the standard domain, but several have attributes of their own.
#include "onnx/sparse_nodes.h"

#include <algorithm>
#include <cmath>

#include "onnx/importer.h"
#include "onnx/links.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

/// These treat each row by itself, so their standard lowering serves.
constexpr std::string_view kRowwise[] = {"Add", "QuantAdd", "Relu", "LeakyRelu", "Sigmoid", "Tanh"};
constexpr int64_t kDefaultBound = 150000;

std::vector<int64_t> per_axis(Lowering& n, std::string_view name, std::optional<int64_t> fallback) {
  const std::vector<int64_t> values =
      fallback && !n.has_attribute(name) ? std::vector<int64_t>(3, *fallback) : n.required<std::vector<int64_t>>(name);
  if (values.size() != 3)
    fail(ErrorCode::kUnsupported, "the attribute '{}' has {} values, but only 3-D sparse convolution is supported",
         name, values.size());
  return values;
}

/// The attributes allow int8 and do not demand it. A tensor's stored type follows from those who read it.
SparseConv with_ranges(Lowering& n) {
  n.ignore({"output_precision"});
  const SparseConv op = {
      .input_range = n.real("input_dynamic_range", 0),
      .weight_ranges = n.attribute<std::vector<double>>("weight_dynamic_ranges").value_or(std::vector<double>())};
  if (n.attribute<std::string>("precision") != "int8") return {};
  const auto is_range = [](double range) { return std::isfinite(range) && range >= 0; };
  if (!is_range(op.input_range) || !std::ranges::all_of(op.weight_ranges, is_range))
    fail(ErrorCode::kInvalidFile, "its dynamic ranges must be finite and not negative. Calibrate the model again");
  return op.input_range > 0 && !op.weight_ranges.empty() ? op : SparseConv();
}

SparseLayer layer_of(Lowering& n) {
  n.ignore({"ndim", "in_channels", "out_channels", "input_spatial_shape", "output_spatial_shape", "output_padding",
            "input_shape", "output_shape", "fixed_launch_points"});
  if (n.integer("groups", 1) != 1 || n.flag("transposed"))
    fail(ErrorCode::kUnsupported, "grouped and transposed sparse convolutions are not supported; inverse ones are");
  const bool inverse = n.flag("inverse"), submanifold = n.flag("subm");
  using Kind = SparseLayer::Kind;
  SparseLayer layer = {.kind = inverse       ? Kind::kInverse
                               : submanifold ? Kind::kSubmanifold
                                             : Kind::kRegular,
                       .rulebook = n.attribute<std::string>("rulebook").value_or(""),
                       .bound = n.integer("output_bound", kDefaultBound),
                       .op = with_ranges(n)};
  const auto size = per_axis(n, "kernel_size", {}), stride = per_axis(n, "stride", 1);
  const auto dilation = per_axis(n, "dilation", 1), padding = per_axis(n, "padding", 0);
  for (int i = 0; i < 3; ++i) layer.window.push_back({size[i], stride[i], dilation[i], padding[i], padding[i]});
  return layer;
}

ValueId activate(Lowering& n, ValueId x) {
  const std::string kind = n.choice("activation", {"None", "ReLU", "Sigmoid", "LeakyReLU"});
  if (kind == "None") return x;
  if (kind == "LeakyReLU")
    fail(ErrorCode::kUnsupported, "the file does not hold LeakyReLU's slope. Export it as a LeakyRelu node of its own");
  return n.elementwise(
      {x}, [&](auto v) { return kind == "ReLU" ? max(v[0], v[0].like(0)) : apply(ScalarOp::kSigmoid, v[0]); });
}

ValueId reshape_by_attribute(Lowering& n) {
  const ValueId x = n.input(0);
  std::vector<int64_t> sizes = n.required<std::vector<int64_t>>("dims");
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 1;
    *open = floor_div(product(n.shape(x)), product(to_shape(sizes))).constant();
  }
  return n.reshape(x, to_shape(sizes));
}

ValueId transpose_by_attribute(Lowering& n) {
  const ValueId x = n.input(0);
  std::vector<int> perm;
  for (const int64_t axis : n.required<std::vector<int64_t>>("dims"))
    perm.push_back(static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + n.rank(x) : axis, -1, kMaxRank)));
  return n.transpose(x, perm);
}

class Walk {
 public:
  Walk(const Model& model, SparseBuilder& builder)
      : builder_(builder),
        importer_(model, builder.graph(), nullptr),
        scope_{.graph = model.graph, .opset = model.opset()} {}

  std::vector<MaybeSparse> run(const std::string& input_name, SparseTensor input) {
    constexpr size_t kMostNodes = 2000;
    if (scope_.graph.nodes.size() > kMostNodes)
      fail(ErrorCode::kUnsupported, "a sparse network may have {} nodes, not {}", kMostNodes,
           scope_.graph.nodes.size());
    values_[input_name] = {input.features, input.level};
    for (const Node* node : needed_nodes(scope_.graph)) {
      try {
        lower(*node);
      } catch (const Error& error) {
        fail(error.code(), "node {} ({}): {}", quote(node->label()), printable(node->type), error.what());
      }
    }
    builder_.set_origins({});
    std::vector<MaybeSparse> outputs;
    outputs.reserve(scope_.graph.outputs.size());
    for (const Declaration& output : scope_.graph.outputs) outputs.push_back(look_up(output.name));
    return outputs;
  }

 private:
  MaybeSparse look_up(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto stored = scope_.graph.initializers.find(name);
    if (stored == scope_.graph.initializers.end())
      fail(ErrorCode::kInvalidFile, "no input, initializer or node gives the tensor {}. Export the model again",
           quote(name));
    return values_[name] = {tensor_in(importer_.add_constant(stored->second, name))};
  }

  void lower(const Node& node) {
    if (node.inputs.empty() || node.outputs.size() != 1)
      fail(ErrorCode::kInvalidFile, "a node of a sparse network needs an input and one output");
    std::vector<Operand> operands;
    operands.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) operands.push_back(name.empty() ? Operand() : look_up(name).value);
    Lowering n(importer_, scope_, node, std::move(operands));
    builder_.set_origins({n.origin()});
    const std::optional<int> level = lower_operator(n, node);
    const ValueId y = std::get<ValueId>(n.finish().front());
    if (builder_.graph()[y].name.empty()) builder_.graph()[y].name = node.outputs[0];
    values_[node.outputs[0]] = {y, level};
  }

  /// Gives the output's level, if it is sparse.
  std::optional<int> lower_operator(Lowering& n, const Node& node) {
    const std::optional<int> level = look_up(node.inputs[0]).level;
    const auto expect_input = [&](bool sparse) {
      if (level.has_value() != sparse)
        fail(ErrorCode::kUnsupported, "its input must be {}",
             sparse ? "a sparse tensor" : "dense. Put a ScatterDense before it");
    };
    if (node.type == "SparseConvolution") {
      expect_input(true);
      const SparseTensor y = builder_.convolve({*level, n.input(0)}, n.input(1), n.optional_input(2), layer_of(n));
      n.set_output(activate(n, y.features));
      return y.level;
    }
    if (node.type == "ScatterDense") {
      expect_input(true);
      n.set_output(scatter_dense(n, *level));
    } else if (node.type == "Reshape" || node.type == "Transpose") {
      expect_input(false);
      n.set_output(node.type == "Reshape" ? reshape_by_attribute(n) : transpose_by_attribute(n));
    } else {
      lower_rowwise(n, node, level);
      return level;
    }
    return std::nullopt;
  }

  ValueId scatter_dense(Lowering& n, int level) {
    n.ignore({"input_spatial_shape", "input_dynamic_range"});
    n.choice("format", {"xyz", "zyx"});
    n.choice("output_layout", {"NCHW"});
    const ValueId y = builder_.to_dense({level, n.input(0)});
    if (const auto declared = n.integers("output_shape"); declared && to_shape(*declared) != n.shape(y))
      fail(ErrorCode::kInvalidFile,
           "its output_shape is [{}], but the layers before it give {}. Export the model again", join(*declared, ", "),
           to_string(n.shape(y)));
    return y;
  }

  void lower_rowwise(Lowering& n, const Node& node, std::optional<int> level) {
    const Node standard = {.type = node.type == "QuantAdd" ? "Add" : node.type, .domain = node.domain};
    const Operator* const op = find_operator(standard, scope_.opset);
    if (op == nullptr || std::ranges::count(kRowwise, node.type) == 0)
      fail(ErrorCode::kUnsupported,
           "a sparse network may hold SparseConvolution, ScatterDense, Reshape, Transpose, {}, from opset 7 on. Export "
           "its other layers as a model of their own",
           join(kRowwise, ", "));
    for (const std::string& name : node.inputs)
      if (look_up(name).level != level) fail(ErrorCode::kInvalidFile, "its inputs do not have the same sites");
    // A sum is taken in float32, in the epilogue of the layer before it, so it needs no ranges.
    n.ignore({"input0_dynamic_range", "input1_dynamic_range", "precision", "output_precision"});
    op->lower(n);
  }

  SparseBuilder& builder_;
  Importer importer_;
  Scope scope_;
  std::map<std::string, MaybeSparse> values_;
};

}  // namespace

std::vector<MaybeSparse> lower_sparse_nodes(const Model& model, SparseBuilder& builder, const std::string& input_name,
                                            SparseTensor input) {
  return Walk(model, builder).run(input_name, input);
}

}  // namespace tenon::onnx
