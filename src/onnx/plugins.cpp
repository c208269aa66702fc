#include "onnx/plugins.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ir/plugin_kernel.h"

namespace tenon::onnx {
namespace {

using Kind = SizeRule::Kind;

/// The attributes by which TensorRT finds a plugin.
constexpr std::string_view kVersion = "plugin_version", kNamespace = "plugin_namespace";
constexpr int64_t kMostThreads = 1024, kMostSharedBytes = 1 << 20, kMostListed = 1024;
constexpr std::array<int64_t, 3> kLargestGrid = {INT32_MAX, 65535, 65535};

Attribute to_attribute(const Tensor& value) {
  if (is_float(value.dtype())) {
    const std::vector<double> wide = to_doubles(value);
    const std::vector<float> reals(wide.begin(), wide.end());
    return value.rank() == 0 ? Attribute(reals[0]) : reals;
  }
  return value.rank() == 0 ? Attribute(to_integers(value)[0]) : to_integers(value);
}

class Binder {
 public:
  Binder(Lowering& node, const PluginText& plugin)
      : node_(node), plugin_(plugin), kernel_{plugin.name, plugin.source, plugin.call} {}

  void lower(const Composer& compose) && {
    if (node_.input_count() != std::ssize(plugin_.inputs) || node_.output_count() > std::ssize(plugin_.outputs)) {
      fail(ErrorCode::kInvalidArgument, "it has {} inputs and {} outputs, but the plugin declares {} and {}",
           node_.input_count(), node_.output_count(), plugin_.inputs.size(), plugin_.outputs.size());
    }
    for (const AttributeRule& rule : plugin_.attributes) bind_attribute(rule);
    node_.ignore({kVersion, kNamespace});
    std::vector<ValueId> inputs;
    for (const TensorRule& rule : plugin_.inputs)
      bind_input(rule, inputs.emplace_back(node_.input(std::ssize(inputs))));
    kernel_.starts_from_zeros = plugin_.starts_from_zeros;
    for (const TensorRule& rule : plugin_.outputs) add_output(rule);
    name_types_and_sizes();
    size_launch();
    if (compose) take_composition(compose(inputs, attributes_));

    const auto kernel = std::make_shared<const PluginKernel>(std::move(kernel_));
    const DType dtype = kernel->is_packed() ? DType::kU8 : kernel->outputs.front().dtype;
    const ValueId result = node_.add(Custom{kernel}, inputs, dtype, kernel->result_shape());
    if (!kernel->is_packed()) return node_.set_output(result);
    for (int i = 0; i < node_.output_count(); ++i) {
      const PluginKernel::Operand& output = kernel->outputs[i];
      node_.set_output(i, node_.add(Unpack{output.dtype, output.offset_bytes}, {result}, output.dtype, output.shape));
    }
  }

 private:
  Tensor given_value(const AttributeRule& rule) {
    if (rule.dtype == DType::kI64) {
      const auto values = rule.is_list ? node_.required<std::vector<int64_t>>(rule.name)
                                       : std::vector{node_.required<int64_t>(rule.name)};
      return tensor_from_integers(rule.dtype, std::vector<int64_t>(rule.is_list, std::ssize(values)), values);
    }
    const auto values =
        rule.is_list ? node_.required<std::vector<double>>(rule.name) : std::vector{node_.required<double>(rule.name)};
    return tensor_from_doubles(rule.dtype, std::vector<int64_t>(rule.is_list, std::ssize(values)), values);
  }

  void bind_attribute(const AttributeRule& rule) {
    const Tensor value = rule.fallback && !node_.has_attribute(rule.name) ? *rule.fallback : given_value(rule);
    if (value.count() < 1 || value.count() > kMostListed)
      fail(ErrorCode::kUnsupported, "the attribute '{}' must have 1 to {} numbers", rule.name, kMostListed);
    kernel_.settings.push_back({rule.name, value});
    attributes_[rule.name] = to_attribute(value);
    if (rule.dtype == DType::kI64) integers_[rule.name] = to_integers(value);
  }

  bool is_bound(const std::string& name) const { return axes_.contains(name) || integers_.contains(name); }

  Dim evaluate(const SizeRule& rule) const {
    if (rule.kind == Kind::kNumber) return rule.number;
    if (rule.kind != Kind::kApply) {
      if (axes_.contains(rule.name)) return product(axes_.at(rule.name));
      const std::vector<int64_t>& list = integers_.at(rule.name);
      if (rule.number < 0 || rule.number >= std::ssize(list))
        fail(ErrorCode::kInvalidArgument, "the attribute '{}' has no element {}", rule.name, rule.number);
      return list[rule.number];
    }
    const Dim a = evaluate(rule.operands[0]), b = evaluate(rule.operands[1]);
    if (rule.name == "+") return a + b;
    if (rule.name == "-") return a - b;
    if (rule.name == "*") return a * b;
    if (rule.name == "/") return floor_div(a, b);
    if (rule.name == "%") return floor_mod(a, b);
    return rule.name == "min" ? min(a, b) : rule.name == "max" ? max(a, b) : ceil_div(a, b);
  }

  void bind_input(const TensorRule& rule, ValueId value) {
    const Shape shape = node_.shape(value);
    const DType dtype = node_.dtype(value);
    const auto refuse = [&](const std::string& wanted) {
      fail(ErrorCode::kInvalidArgument, "input '{}' is {}{}, but {} asks for {}", rule.name, name_of(dtype),
           to_string(shape), rule.place, wanted);
    };
    const DType wanted = rule.dtype ? *rule.dtype : types_.try_emplace(rule.type_name, dtype).first->second;
    if (dtype != wanted) refuse(std::string(name_of(wanted)));
    const bool is_open = std::ranges::count(rule.shape, Kind::kAxes, &SizeRule::kind) > 0;
    const size_t named = rule.shape.size() - (is_open ? 1 : 0);
    if (is_open ? shape.size() < named : shape.size() != named)
      refuse(tenon::format("{} axes{}", named, is_open ? " or more" : ""));
    auto next = shape.begin();
    for (const SizeRule& axis : rule.shape) {
      const Shape part(next, next + static_cast<ptrdiff_t>(axis.kind == Kind::kAxes ? shape.size() - named : 1));
      if (axis.kind == Kind::kAxes || (axis.kind == Kind::kName && !is_bound(axis.name)))
        axes_.try_emplace(axis.name, part);
      const Shape expected = axis.kind == Kind::kAxes ? axes_.at(axis.name) : Shape{evaluate(axis)};
      if (part != expected) refuse(tenon::format("{} at axis {}", to_string(expected), next - shape.begin()));
      next += std::ssize(part);
    }
    kernel_.inputs.push_back({rule.name, dtype, shape});
  }

  void add_output(const TensorRule& rule) {
    Shape shape;
    for (const SizeRule& axis : rule.shape)
      std::ranges::copy(axis.kind == Kind::kAxes ? axes_.at(axis.name) : Shape{evaluate(axis)},
                        std::back_inserter(shape));
    if (std::ranges::any_of(shape, [](const Dim& size) { return size.typical() < 0; }))
      fail(ErrorCode::kInvalidArgument, "{} gives '{}' the shape {}", rule.place, rule.name, to_string(shape));
    const DType dtype = rule.dtype ? *rule.dtype : types_.at(rule.type_name);
    kernel_.outputs.push_back({rule.name, dtype, shape, false, kernel_.packed_bytes});
    const int64_t bytes = checked_multiply(std::max<int64_t>(product(shape).max(), 0), size_of(dtype));
    kernel_.packed_bytes = checked_add(kernel_.packed_bytes, bytes) / 16 * 16 + 16;
  }

  /// Several outputs have their places fixed, and sums into zeros need all the precision that the model gives them.
  void name_types_and_sizes() {
    const TensorRule& output = plugin_.outputs.front();
    const DType dtype = kernel_.outputs.front().dtype;
    const bool follows = !output.dtype && !kernel_.is_packed() && !kernel_.starts_from_zeros &&
                         computed_type(dtype) == DType::kF32 && !is_8_bit_number(dtype);
    kernel_.outputs.front().follows_precision = follows;
    for (size_t i = 0; i < kernel_.inputs.size(); ++i)
      kernel_.inputs[i].follows_precision = follows && plugin_.inputs[i].type_name == output.type_name;
    for (const auto& [name, type] : types_) kernel_.types.push_back({name, type, follows && name == output.type_name});
    for (const auto& [name, axes] : axes_) kernel_.sizes.emplace_back(name, product(axes));
  }

  void size_launch() {
    const auto require = [&](std::string_view what, const Dim& size, int64_t least, int64_t most) {
      if (size.typical() >= least && size.max() <= most) return;
      fail(ErrorCode::kInvalidArgument, "{}: {} would be {}, and must be from {} to {}", plugin_.launch_place, what,
           size.typical() < least ? size.typical() : size.max(), least, most);
    };
    for (size_t axis = 0; axis < plugin_.grid.size(); ++axis) {
      kernel_.grid[axis] = evaluate(plugin_.grid[axis]);
      // No launch would leave an output unwritten.
      const bool has_work = !kernel_.starts_from_zeros && product(kernel_.outputs.front().shape).typical() > 0;
      require("the grid's size", kernel_.grid[axis], has_work ? 1 : 0, kLargestGrid[axis]);
    }
    const Dim threads = evaluate(plugin_.threads), shared_bytes = evaluate(plugin_.shared_bytes);
    if (!threads.is_constant()) {
      fail(ErrorCode::kInvalidArgument, "{}: a block's threads cannot follow the dynamic {}. Give a number, and loop",
           plugin_.launch_place, threads.to_string());
    }
    require("a block's threads", threads, 1, kMostThreads);
    require("a block's shared memory", shared_bytes, 0, kMostSharedBytes);
    kernel_.threads = static_cast<int>(threads.constant());
    kernel_.shared_bytes = static_cast<int>(shared_bytes.max());
  }

  void take_composition(Graph body) {
    const auto text = [](const auto& tensor) { return std::string(name_of(tensor.dtype)) + to_string(tensor.shape); };
    const auto is_same = [&](const NamedValue& composed, const PluginKernel::Operand& declared) {
      return body[composed.value].dtype == declared.dtype && body[composed.value].shape == declared.shape;
    };
    if (!std::ranges::equal(body.outputs, kernel_.outputs, is_same)) {
      fail(ErrorCode::kInvalidArgument, "its composition gives {}, but {} declares {}",
           join(body.outputs, ", ", [&](const NamedValue& output) { return text(body[output.value]); }),
           plugin_.outputs.front().place, join(kernel_.outputs, ", ", text));
    }
    kernel_.composition = std::make_shared<const Graph>(std::move(body));
  }

  Lowering& node_;
  const PluginText& plugin_;
  PluginKernel kernel_;
  Attributes attributes_;
  std::map<std::string, DType> types_;
  std::map<std::string, Shape> axes_;  ///< A single size too.
  std::map<std::string, std::vector<int64_t>> integers_;
};

}  // namespace

void check_attributes_are_declared(const Node& node, const PluginText& plugin) {
  for (const auto& [name, value] : node.attributes) {
    if (name == kVersion || name == kNamespace || std::ranges::count(plugin.attributes, name, &AttributeRule::name) > 0)
      continue;
    fail(ErrorCode::kInvalidArgument, "the plugin does not declare the attribute {}. Add a `// tenon: attribute` line",
         quote(name));
  }
}

void lower_plugin(Lowering& node, const PluginText& plugin, const Composer& compose) {
  Binder(node, plugin).lower(compose);
}

}  // namespace tenon::onnx
