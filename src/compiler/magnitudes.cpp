#include "compiler/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "base/tensor.h"
#include "kernels/codegen/bounds.h"

namespace tenon {
namespace {

/// More than rounding to any float type of 16 bits adds, and than the kernels' approximations do.
constexpr double kRoundingRoom = 1.02;
/// From a larger input hardly any product stays within float16, so its weights are not read.
constexpr double kLargestUsefulInput = 8192;

/// The greatest sum of magnitudes over the weights of one output channel, which lie along `axis`.
double largest_gain(const View& weights, int axis) {
  if (!weights.is_packable() || product(weights.shape) != Dim(weights.constant->count()) ||
      weights.constant->count() == 0)
    return HUGE_VAL;
  const int64_t channels = weights.shape[axis].constant(), count = weights.constant->count();
  const int64_t inner = channels == 1 ? count : weights.strides[axis].constant();
  if (inner <= 0 || count % (channels * inner) != 0) return HUGE_VAL;
  const Tensor wide = convert(*weights.constant, DType::kF32);
  const int64_t pieces = count < (1 << 16) ? 1 : std::min<int64_t>(channels, 16);
  std::vector<float> sums(channels);
  parallel_for(pieces, [&](int64_t piece) {
    for (int64_t first = 0; first < count; first += channels * inner)
      for (int64_t channel = piece * channels / pieces; channel < (piece + 1) * channels / pieces; ++channel)
        for (const float weight : wide.elements<float>().subspan(first + channel * inner, inner))
          sums[channel] += std::abs(weight);
  });
  return std::ranges::any_of(sums, [](float sum) { return std::isnan(sum); }) ? HUGE_VAL : std::ranges::max(sums);
}

double largest_product(const Task& task) {
  const double input = bounds_of(task.inputs[0]).magnitude();
  if (task.scale || task.output.dtype != DType::kF16 || input > kLargestUsefulInput) return HUGE_VAL;
  const View& weights = task.inputs[1];
  const double gain = largest_gain(weights, std::holds_alternative<Conv>(task.op) ? 0 : weights.rank() - 1);
  return std::isinf(gain)
             ? gain
             : kRoundingRoom * input * gain + (task.bias ? bounds_of(task.inputs[*task.bias]).magnitude() : 0);
}

double largest_result(const Task& task) {
  const auto among = [&](int input) { return bounds_of(task.inputs[input]).magnitude(); };
  const auto picks_or_averages = [](Reduction how) { return how != Reduction::kSum && how != Reduction::kProduct; };
  if (std::holds_alternative<Conv>(task.op) || std::holds_alternative<MatMul>(task.op)) return largest_product(task);
  if (std::holds_alternative<Attention>(task.op) && !task.gives_log_sums)
    return kRoundingRoom * std::max(among(2), among(task.past ? *task.past + 1 : 2));
  if (const auto* pool = std::get_if<Pool>(&task.op); pool && picks_or_averages(pool->reduction)) return among(0);
  if (const auto* all = std::get_if<Reduce>(&task.op); all && !task.gives_moments && picks_or_averages(all->reduction))
    return among(0);
  if (const auto* softmax = std::get_if<Softmax>(&task.op); softmax && !softmax->log) return 1;
  if (const auto* norm = std::get_if<Norm>(&task.op); norm && norm->epsilon > 0)
    return kRoundingRoom * std::sqrt(static_cast<double>(size_along(task.output.shape, norm->axes).max()));
  return HUGE_VAL;
}

}  // namespace

void bound_magnitudes(Schedule& schedule) {
  // Over all that has been written to each buffer so far.
  std::vector<std::optional<double>> largest(schedule.buffers.size());
  for (Group& group : schedule.groups) {
    Task& task = group.tasks.front();
    for (std::vector<View>* views : {&task.inputs, &task.sides})
      for (View& view : *views)
        if (!view.constant) view.largest = largest[view.buffer].value_or(HUGE_VAL);
    task.largest_result = largest_result(task);
    const double written = kRoundingRoom * bounds_of(task).magnitude();
    std::optional<double>& known = largest[task.output.buffer];
    known = std::isnan(written) ? HUGE_VAL : std::max(known.value_or(0), written);
  }
}

}  // namespace tenon
