#include "compiler/schedule.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/arithmetic.h"
#include "compiler/fusion.h"
#include "compiler/layout.h"
#include "compiler/magnitudes.h"
#include "compiler/subsampling.h"
#include "compiler/tied_weights.h"
#include "ir/few_queries.h"
#include "kernels/codegen/packing.h"
#include "kernels/task/families.h"

namespace tenon {
namespace {

View sliced(View view, const Slice& slice, const Shape& shape) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    view.offset = view.offset + slice.starts[axis] * view.strides[axis];
    view.strides[axis] = view.strides[axis] * (is_one(shape[axis]) ? 1 : slice.steps[axis]);
  }
  view.shape = shape;
  return view;
}

View unpacked(const View& bytes, const Unpack& op, const Shape& shape) {
  TENON_ASSERT(bytes.offset == Dim(0));
  return {op.stored, shape, row_major_strides(shape), op.offset_bytes / size_of(op.stored), bytes.buffer};
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        uses_(graph),
        strides_(choose_strides(graph, target)),
        views_(graph.values.size()) {}

  Schedule run(const PortStrides& ports) && {
    for (size_t value = 0; value < graph_.values.size(); ++value)
      if (const auto& constant = graph_.values[value].constant) views_[value] = view_of_constant(*constant);
    for (auto& [value, view] : find_tied_weights(graph_)) views_[value] = std::move(view);
    for (size_t i = 0; i < graph_.inputs.size(); ++i)
      views_[graph_.inputs[i].value] = port_view(Address::Space::kInput, i, graph_.inputs[i].value, ports.inputs);
    std::vector<View> outputs;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      outputs.push_back(port_view(Address::Space::kOutput, i, graph_.outputs[i].value, ports.outputs));
      place(graph_.outputs[i].value, outputs.back());
    }
    std::vector<bool> deferred(graph_.nodes.size());
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      deferred[i] = is_only_read_in_parts(graph_.nodes[i].output());
      if (!deferred[i]) place_inputs(graph_.nodes[i]);
    }

    const std::vector<int> hosts = find_epilogue_hosts(graph_);
    for (const int host : hosts)
      if (host >= 0) deferred[host] = true;
    for (size_t i = 0; i < graph_.nodes.size(); ++i)
      if (!deferred[i]) add_node(graph_.nodes[i], hosts[i] < 0 ? nullptr : &graph_.nodes[hosts[i]]);
    origins_.clear();
    for (size_t i = 0; i < outputs.size(); ++i)
      copy(*views_[graph_.outputs[i].value], outputs[i], "the output could not be written in place");
    hoist_subsampling(schedule_);
    bound_magnitudes(schedule_);
    return std::move(schedule_);
  }

 private:
  View port_view(Address::Space space, size_t port, ValueId value, std::span<const Shape> strides) {
    schedule_.buffers.push_back({space, static_cast<int>(port)});
    const Shape& shape = graph_[value].shape;
    return {graph_[value].dtype, shape, strides.empty() ? row_major_strides(shape) : strides[port], 0,
            static_cast<int>(schedule_.buffers.size()) - 1};
  }

  View allocate(DType dtype, const Shape& shape, const Shape& strides) {
    const View view = {dtype, shape, strides, 0, static_cast<int>(schedule_.buffers.size())};
    schedule_.buffers.push_back({.bytes = round_up(checked_multiply(max_extent(view), size_of(dtype)), 16)});
    return view;
  }

  const View& home_of(ValueId value) {
    if (!views_[value]) views_[value] = allocate(graph_[value].dtype, graph_[value].shape, strides_[value]);
    return *views_[value];
  }

  /// Has a value's producer write it straight into `view`, unless it has a place already.
  void place(ValueId value, std::optional<View> view) {
    if (!views_[value] && !graph_.nodes[uses_.producer[value]].as<Slice>()) views_[value] = std::move(view);
  }

  std::vector<View> parts_of(const Node& concat) {
    const int axis = concat.as<Concat>()->axis;
    std::vector<View> parts;
    View part = home_of(concat.output());
    for (const ValueId input : concat.inputs) {
      part.shape = graph_[input].shape;
      parts.push_back(part);
      part.offset = part.offset + part.shape[axis] * part.strides[axis];
    }
    return parts;
  }

  /// Passes a place that is already fixed (an output, a part of a concatenation) up towards the kernel that fills it.
  void place_inputs(const Node& node) {
    const std::optional<View>& y = views_[node.output()];
    if (node.as<Concat>()) {
      const std::vector<View> parts = parts_of(node);
      for (size_t i = 0; i < parts.size(); ++i) place(node.inputs[i], parts[i]);
    } else if (y && node.as<Reshape>()) {
      place(node.inputs[0], reshaped(*y, graph_[node.inputs[0]].shape));
    } else if (y && node.as<Transpose>()) {
      std::vector<int> inverse(y->rank());
      for (int axis = 0; axis < y->rank(); ++axis) inverse[node.as<Transpose>()->perm[axis]] = axis;
      place(node.inputs[0], transposed(*y, inverse));
    }
  }

  void add(Task task) {
    task.origins = origins_;
    if (product(task.output.shape).max() > 0) schedule_.groups.emplace_back().tasks.push_back(std::move(task));
  }

  void copy(const View& from, const View& to, std::string_view cause) {
    if (!is_same_place(from, to)) add(explained_copy(from, to, cause));
  }

  void show_as(ValueId value, const View& view) {
    if (views_[value])
      copy(view, *views_[value], "this view is needed in an output or a concatenation");
    else
      views_[value] = view;
  }

  void add_reshape(const View& x, ValueId y) {
    constexpr std::string_view kCause = "strides cannot express the reshape in this layout";
    const Shape& shape = graph_[y].shape;
    if (const std::optional<View> view = reshaped(x, shape)) return show_as(y, *view);
    if (const std::optional<View> place = views_[y] ? reshaped(*views_[y], x.shape) : std::nullopt)
      return copy(x, *place, kCause);
    const View dense =
        allocate(x.dtype, x.shape, reshaped_strides(shape, strides_[y], x.shape).value_or(row_major_strides(x.shape)));
    copy(x, dense, kCause);
    show_as(y, reshaped(dense, shape).value());
  }

  /// Kernels copy lines in chunks of 16 bytes, and name the whole of the last one even where they read only part of it.
  /// Our buffers have room for that; a caller's buffer that is a single line may not.
  bool ends_in_a_part_chunk(const View& view) const {
    if (view.constant || schedule_.buffers[view.buffer].space == Address::Space::kArena) return false;
    return std::ranges::count_if(view.shape, is_one) + 1 >= view.rank() &&
           !(product(view.shape) * size_of(view.dtype)).is_multiple_of(16);
  }

  /// The value in the form that a fast kernel needs: itself, or a copy that all such readers share.
  View in_form(ValueId value, const OperandForm& form) {
    const View& view = *views_[value];
    if (has_form(view, form) && !ends_in_a_part_chunk(view)) return view;
    const auto [at, added] = copies_in_form_.try_emplace({value, form.dtype, form.inner_axis});
    View& formed = at->second;
    if (!added) return formed;
    const Shape strides = dense_strides(view.shape, with_innermost(axis_range(0, view.rank()), form.inner_axis),
                                        16 / size_of(form.dtype));
    if (view.is_packable()) {
      formed = {form.dtype, view.shape, strides};
      formed.constant = pack(view, form.dtype, typical(strides), max_extent(formed));
    } else {
      formed = allocate(form.dtype, view.shape, strides);
      copy(view, formed,
           view.dtype == form.dtype ? "the tensor cores need another layout" : "the tensor cores need another type");
    }
    return formed;
  }

  /// The past part and the new part, if the value joins two along an attention's keys.
  const std::vector<ValueId>* past_and_new(ValueId value) const {
    const Node* node = uses_.producer[value] < 0 ? nullptr : &graph_.nodes[uses_.producer[value]];
    return node && node->as<Concat>() && node->as<Concat>()->axis == 2 && node->inputs.size() == 2 ? &node->inputs
                                                                                                   : nullptr;
  }

  /// A step of decoding reads its cache where that lies, and so need not wait for a copy of it.
  bool reads_in_parts(const Node& node) const {
    if (!node.as<Attention>() || !has_few_queries(graph_[node.inputs[0]].shape)) return false;
    const std::vector<ValueId>*keys = past_and_new(node.inputs[1]), *values = past_and_new(node.inputs[2]);
    return keys && values && graph_[keys->front()].shape[2] == graph_[values->front()].shape[2];
  }

  bool is_only_read_in_parts(ValueId value) const {
    const auto needs_only_parts = [&](int reader) {
      const Node& node = graph_.nodes[reader];
      return reads_in_parts(node) && node.inputs[0] != value && node.mask() != value;
    };
    return past_and_new(value) && !uses_.is_output[value] &&
           std::ranges::all_of(uses_.consumers[value], needs_only_parts);
  }

  /// A task whose epilogue only adds a bias that cannot be packed.
  Task primitive_task(const Node& node) {
    const Value& y = graph_[node.output()];
    const bool in_parts = reads_in_parts(node);
    std::vector<View> inputs;
    inputs.reserve(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i)
      inputs.push_back(*views_[in_parts && (i == 1 || i == 2) ? past_and_new(node.inputs[i])->back() : node.inputs[i]]);
    Task task = task_of(node.op, std::move(inputs), y.dtype);
    if (in_parts) {
      task.past = task.add_input(*views_[past_and_new(node.inputs[1])->front()]);
      task.add_input(*views_[past_and_new(node.inputs[2])->front()]);
    }
    if (const auto* reduce = node.as<Reduce>();
        reduce && reduce->reduction == Reduction::kMean && is_integer(y.dtype)) {
      task.result = is_unsigned(y.dtype) ? DType::kU64 : DType::kI64;  // The sum may not fit where the mean does.
      task.epilogue = cast(Expr::input(0, task.result), y.dtype);
    }
    for (const OperandForm& form : operand_forms(task, target_))
      task.inputs[form.input] = in_form(node.inputs[form.input], form);
    if ((node.as<Conv>() || node.as<MatMul>()) && task.bias && !task.inputs[*task.bias].is_packable()) {
      Shape shape(y.rank(), 1);
      shape[node.as<Conv>() ? 1 : y.rank() - 1] = task.inputs[*task.bias].shape[0];
      task.sides.push_back(reshaped(task.inputs[*task.bias], shape).value());
      task.inputs.pop_back(), task.bias.reset();
      task.epilogue = task.epilogue + cast(Expr::input(1, task.sides[0].dtype), task.result);
    }
    return task;
  }

  /// Puts the map after the task's epilogue; `result` is the map's input that the task computes, if any.
  void append_map(Task& task, const Node& map, std::optional<ValueId> result) {
    std::vector<int> numbers;
    for (const ValueId input : map.inputs) {
      if (input != result) task.sides.push_back(*views_[input]);
      numbers.push_back(input == result ? 0 : static_cast<int>(task.sides.size()));
    }
    if (result) task.partners = partners_in(graph_, map, *result);
    task.epilogue = rewrite(map.as<Map>()->expr, [&](const Expr& part) {
      if (part->kind != Expr::Kind::kInput && part->kind != Expr::Kind::kFetch) return part;
      if (numbers[part->index] == 0) return is_partner_column(part) ? Expr::fetch(0, task.result, {}) : task.epilogue;
      Expr::Data renumbered = *part;
      renumbered.index = numbers[part->index];
      return Expr(std::move(renumbered));
    });
  }

  void add_node(const Node& node, const Node* host) {
    origins_ = host ? host->origins : std::vector<std::string>();
    for (const std::string& origin : node.origins)
      if (!host || std::ranges::count(host->origins, origin) == 0) origins_.push_back(origin);
    const ValueId y = node.output();
    if (node.as<Reshape>()) return add_reshape(*views_[node.inputs[0]], y);
    if (const auto* transpose = node.as<Transpose>())
      return show_as(y, transposed(*views_[node.inputs[0]], transpose->perm));
    if (const auto* slice = node.as<Slice>())
      return show_as(y, sliced(*views_[node.inputs[0]], *slice, graph_[y].shape));
    if (node.as<Concat>()) {
      const std::vector<View> parts = parts_of(node);
      for (size_t i = 0; i < parts.size(); ++i)
        copy(*views_[node.inputs[i]], parts[i], "this part of the concatenation has a place of its own");
      return;
    }
    if (const auto* unpack = node.as<Unpack>()) {
      const View view = unpacked(*views_[node.inputs[0]], *unpack, graph_[y].shape);
      return view.dtype == graph_[y].dtype ? show_as(y, view) : copy(view, home_of(y), "the plugin gives another type");
    }
    const Map* const map = node.as<Map>();
    Task task = host ? primitive_task(*host) : map ? Task{.op = node.op, .epilogue = map->expr} : primitive_task(node);
    if (map) append_map(task, node, host ? std::optional(host->output()) : std::nullopt);
    if (std::string remark = map && !host ? why_not_fused(graph_, uses_, node) : ""; !remark.empty())
      task.remarks.push_back(std::move(remark));
    task.output = home_of(y);
    for (Task& subtask : subtasks_of(std::move(task), target_, std::bind_front(&Scheduler::allocate, this)))
      add(std::move(subtask));
  }

  const Graph& graph_;
  const Target& target_;
  const Uses uses_;
  const std::vector<Shape> strides_;
  std::vector<std::optional<View>> views_;
  std::map<std::tuple<ValueId, DType, int>, View> copies_in_form_;
  std::vector<std::string> origins_;
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(const Graph& graph, const Target& target, const PortStrides& ports) {
  return Scheduler(graph, target).run(ports);
}

}  // namespace tenon
