#include "kernels/task/names.h"

#include "base/format.h"

namespace tenon {
namespace {

std::string_view word_for(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum: return "sum";
    case Reduction::kMean: return "mean";
    case Reduction::kProduct: return "product";
    case Reduction::kMin: return "min";
    case Reduction::kMax: break;
  }
  return "max";
}

std::string window_part(const Window& window) {
  std::string text = join(window, "x", [](const WindowAxis& axis) { return std::to_string(axis.size); });
  if (!window.empty() && window.back().stride > 1) text += format("s{}", window.back().stride);
  if (!window.empty() && window.back().dilation > 1) text += format("d{}", window.back().dilation);
  return text;
}

std::string widths_part(const Dim& from, const Dim& to) {
  return from.is_constant() && to.is_constant() ? format("_{}to{}", from.constant(), to.constant()) : "";
}

std::string layer_part(const Task& task) {
  const Shape& shape = task.output.shape;
  if (const auto* conv = std::get_if<Conv>(&task.op)) {
    return "conv" + window_part(conv->window) + widths_part(task.inputs[0].shape[1], shape[1]) +
           (conv->groups > 1 ? format("_g{}", conv->groups) : "");
  }
  if (std::holds_alternative<MatMul>(task.op)) return "matmul" + widths_part(task.inputs[0].shape.back(), shape.back());
  if (const auto* pool = std::get_if<Pool>(&task.op))
    return format("pool{}_{}", window_part(pool->window), word_for(pool->reduction));
  if (const auto* reduce = std::get_if<Reduce>(&task.op)) return format("reduce_{}", word_for(reduce->reduction));
  // The other kernels are named after their primitives.
  return "";
}

}  // namespace

std::string kernel_name(std::span<const Task> tasks, std::string_view function) {
  std::string layers;
  for (const Task& task : tasks)
    if (const std::string part = layer_part(task); !part.empty()) layers += (layers.empty() ? "" : "_") + part;
  if (layers.empty()) return format("tenon_{}", function);
  if (layers.starts_with(function)) return "tenon_" + layers;
  if (function.starts_with("gemm_")) function.remove_prefix(function.find('_') + 1);
  return format("tenon_{}_{}", layers, function);
}

}  // namespace tenon
