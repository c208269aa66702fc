#include "kernels/folded_norm.h"

#include "kernels/packing.h"

namespace tenon {
namespace {

/// In a row whose elements are all equal, the rounding that is left when the mean cancels is divided by its root.
constexpr double kLeastEpsilon = 9e-7;

/// Of the weights as the tensor cores get them, so that a row's mean cancels.
Tensor column_sums(const View& weights, DType operand) {
  const int64_t columns = weights.shape.back().constant(), count = product(weights.shape).constant();
  const Tensor rounded = convert(pack(weights, operand, typical(row_major_strides(weights.shape)), count), DType::kF32);
  std::vector<double> sums(columns);
  for (int64_t first = 0; first < count; first += columns) {
    const float* const row = rounded.elements<float>().data() + first;
    for (int64_t column = 0; column < columns; ++column) sums[column] += row[column];
  }
  return tensor_from_doubles(DType::kF32, {columns}, sums);
}

}  // namespace

std::optional<Task> reading_past_norm(const Task& task) {
  const Task& first = *task.producer;
  const auto* norm = std::get_if<Norm>(&first.op);
  if (!norm || !std::holds_alternative<MatMul>(task.op) || task.is_scaled_product()) return std::nullopt;
  if (norm->center && norm->epsilon < kLeastEpsilon) return std::nullopt;
  const View &x = first.inputs[0], &weights = task.inputs[1];
  if (norm->axes != std::vector{x.rank() - 1} || first.epilogue->kind != Expr::Kind::kInput ||
      first.epilogue->index != 0 || size_of(x.dtype) != 2 || x.dtype != task.inputs[0].dtype ||
      !weights.is_packable() || product(weights.shape) != x.shape.back() * weights.shape.back())
    return std::nullopt;
  Task folded = task;
  folded.inputs[0] = x;
  return folded;
}

Task write_folded_norm(KernelWriter& writer, const Task& task) {
  const Norm& norm = std::get<Norm>(task.producer->op);
  writer.constant("kCenter", norm.center);
  writer.constant("kDepth", task.inputs[0].shape.back().constant());
  writer.line(format("static DEVICE float epsilon() {{ return {}; }}", literal(DType::kF32, norm.epsilon, 0)));
  Task scaled = task;
  const Tensor sums = column_sums(task.inputs[1], task.inputs[0].dtype);
  if (scaled.inputs.size() == 2) scaled.inputs.push_back(view_of_constant(Tensor(DType::kF32, sums.shape())));
  scaled.inputs.push_back(view_of_constant(sums));
  return scaled;
}

}  // namespace tenon
