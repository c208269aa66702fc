#include "kernels/task/task.h"

#include "base/format.h"
#include "ir/plugin_kernel.h"
#include "ir/sites.h"
#include "kernels/product/gemm.h"

namespace tenon {
namespace {

double count_of(const View& view) { return static_cast<double>(product(view.shape).typical()); }

std::string window_text(const Window& window) {
  std::string text = join(window, "x", [](const WindowAxis& axis) { return std::to_string(axis.size); });
  if (!window.empty() && window.back().stride > 1) text += format("/{}", window.back().stride);
  return text;
}

std::string precision_of(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.op);
  switch (attention ? attention->multiply : multiply_of(task.op)) {
    case Multiply::kTf32: return "tf32";
    case Multiply::kF16: return "fp16";
    case Multiply::kBF16: return "bf16";
    case Multiply::kExact: break;
  }
  const bool multiplies = attention || std::holds_alternative<SparseConv>(task.op) ||
                          std::holds_alternative<Conv>(task.op) || std::holds_alternative<MatMul>(task.op);
  DType dtype = task.scale ? task.inputs[0].dtype : multiplies ? task.result : task.output.dtype;
  if (const auto* plugin = std::get_if<Custom>(&task.op); plugin && plugin->kernel->is_packed())
    dtype = plugin->kernel->outputs.front().dtype;
  if (dtype == DType::kBF16) return "bf16";
  if (is_float(dtype)) return format("fp{}", 8 * size_of(dtype));
  return std::string(is_8_bit_number(dtype) ? "int8" : name_of(dtype));
}

}  // namespace

int Task::add_input(View view) {
  inputs.push_back(std::move(view));
  return static_cast<int>(inputs.size()) - 1;
}

Task task_of(Op op, std::vector<View> inputs, DType result) {
  Task task = {.op = std::move(op),
               .inputs = std::move(inputs),
               .epilogue = Expr::input(0, result),
               .result = computed_type(result)};
  const InputRoles roles = input_roles(task.op, task.inputs.size());
  task.bias = roles.bias, task.scale = roles.scale, task.mask = roles.mask, task.spans = roles.spans;
  if (std::holds_alternative<Scatter>(task.op) && task.inputs.size() > 2) task.updates = 2;
  return task;
}

Dim key_count(const Task& task) { return task.inputs[1].shape[2] + (task.past ? task.inputs[*task.past].shape[2] : 0); }

std::vector<const View*> views_read_by(const Task& task) {
  std::vector<const View*> views;
  for (const std::vector<View>* some : {&task.inputs, &task.sides})
    for (const View& view : *some) views.push_back(&view);
  return views;
}

Expr with_result(const Expr& epilogue, const Expr& value) {
  return rewrite(epilogue,
                 [&](const Expr& part) { return part->kind == Expr::Kind::kInput && part->index == 0 ? value : part; });
}

Task as_map(Task task, const Expr& value) {
  task.epilogue = with_result(task.epilogue, value);
  task.op = Map{task.epilogue};
  task.inputs.clear();
  return task;
}

Task map_task(const Expr& value, std::vector<View> sides, const View& output) {
  return {.op = Map{value}, .epilogue = value, .sides = std::move(sides), .result = value.type(), .output = output};
}

Task fill_task(const View& view, int64_t value) { return map_task(Expr::integer(value, view.dtype), {}, view); }

Task copy_task(const View& from, const View& to) { return map_task(Expr::input(1, from.dtype), {from}, to); }

Task explained_copy(const View& from, const View& to, std::string_view cause) {
  Task task = copy_task(from, to);
  task.remarks = {format("copied because {}", cause)};
  return task;
}

double typical_bytes(const View& view) { return count_of(view) * size_of(view.dtype); }

StepInfo describe(const Task& task) {
  const bool copies = std::holds_alternative<Map>(task.op) && task.epilogue->kind == Expr::Kind::kInput;
  const std::string primitive(copies ? "copy" : name_of(task.op));
  StepInfo info{.name = primitive, .origins = task.origins, .remarks = task.remarks, .primitive = primitive};
  const Shape& shape = task.output.shape;
  info.precision = precision_of(task);
  info.bytes = typical_bytes(task.output);
  for (const View& side : task.sides) info.bytes += typical_bytes(side);
  // Constant operands are packed in the type of the first.
  for (const View& input : task.inputs)
    info.bytes += count_of(input) * size_of(input.constant ? task.inputs[0].dtype : input.dtype);

  if (const auto* conv = std::get_if<Conv>(&task.op)) {
    const Shape& weights = task.inputs[1].shape;
    info.name +=
        format(" {} {}->{}", window_text(conv->window), task.inputs[0].shape[1].to_string(), shape[1].to_string());
    if (conv->groups > 1) info.name += format(" groups {}", conv->groups);
    info.flops = 2 * count_of(task.output) * static_cast<double>(product(std::span(weights).subspan(1)).typical());
  } else if (std::holds_alternative<MatMul>(task.op)) {
    const Dim& depth = task.inputs[0].shape.back();
    const int merged = task.partners && task.partners->merges ? 2 : 1;
    info.name += format(" {}->{}", depth.to_string(), (shape.back() * merged).to_string());
    info.flops = 2 * merged * count_of(task.output) * static_cast<double>(depth.typical());
  } else if (const auto* lidar = std::get_if<SparseConv>(&task.op)) {
    // At the typical count, and as if every tap had a neighbour.
    const Shape& weights = task.inputs[kSparseWeights].shape;
    const auto rows = static_cast<double>(lidar->typical_count);
    info.name += format(" {} taps {}->{}", weights[1].to_string(), weights[2].to_string(), weights[0].to_string());
    info.flops = 2 * rows * count_of(task.inputs[kSparseWeights]);
    info.bytes *= rows / static_cast<double>(std::max<int64_t>(shape[0].typical(), 1));
  } else if (std::holds_alternative<Attention>(task.op)) {
    const double keys = static_cast<double>(key_count(task).typical());
    info.flops = 2 * keys * (count_of(task.inputs[0]) + count_of(task.output));
  } else if (std::holds_alternative<Recur>(task.op)) {
    info.flops = 2 * count_of(task.inputs[Recur::kSums]) * static_cast<double>(shape[3].constant());
  } else if (const auto* plugin = std::get_if<Custom>(&task.op)) {
    info.name += " " + plugin->kernel->name;
  } else if (const auto* pool = std::get_if<Pool>(&task.op)) {
    info.name += " " + window_text(pool->window);
  }
  info.name += " " + to_string(shape);
  return info;
}

}  // namespace tenon
