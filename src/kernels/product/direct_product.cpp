#include "base/arithmetic.h"
#include "kernels/codegen/epilogue.h"
#include "kernels/codegen/packing.h"
#include "kernels/codegen/window.h"
#include "kernels/product/gemm.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// The type that constant weights are kept in: as narrow as the product allows.
DType weight_type(const Task& task) {
  const Multiply multiply = multiply_of(task.op);
  if (multiply == Multiply::kF16) return DType::kF16;
  return multiply == Multiply::kBF16 ? DType::kBF16 : task.inputs[1].dtype;
}

/// The second operand with its axes in `order`, so that neighbouring columns are neighbours, if it is a constant.
View weights_of(KernelWriter& writer, const Task& task, const std::vector<int>& order) {
  const View& b = task.inputs[1];
  if (!b.is_packable()) return b;
  const DType dtype = weight_type(task);
  const Shape strides = dense_strides(b.shape, order);
  const auto make = [=] { return pack(b, dtype, typical(strides), product(b.shape).constant()); };
  return writer.packed({"columns innermost", make}, dtype, b.shape, strides);
}

void write_loaders(KernelWriter& writer, const LoadCode& a, const LoadCode& b) {
  writer.method(format("{} load_a(Index start, Index k, Index column)", a.type), format("return {};", a.value));
  writer.method(format("{} load_b(Index batch, int tap, Index k, Index column)", b.type),
                format("return {};", b.value));
}

Step write_convolution(KernelWriter& writer, const Task& task, int lanes) {
  const Conv& conv = std::get<Conv>(task.op);
  const View& x = task.inputs[0];
  const Shape& shape = task.output.shape;
  const Dim depth = task.inputs[1].shape[1];
  const std::vector<int> pixels = pixel_axes(x.rank()), taps = axis_range(2, x.rank());
  write_epilogue(writer, task, {{{"at.row", pixels}, {"at.column", {1}}}, lanes});
  write_window(writer, conv.window, x, shape, 0);
  writer.size_method("depth", depth);
  writer.constant("kUnrolledTaps", depth.max() <= 4 && tap_count(conv.window) <= 25 ? tap_count(conv.window) : 1);

  // Two further axes, over the groups and over each group's columns, say which channels a column reads.
  View by_column = x;
  by_column.shape[1] = depth;
  by_column.shape.insert(by_column.shape.end(), {conv.groups, floor_div(shape[1], Dim(conv.groups))});
  by_column.strides.insert(by_column.strides.end(), {depth * x.strides[1], 0});
  const LoadCode a = load_code(writer, by_column, {{"k", {1}}, {"column", {x.rank(), x.rank() + 1}}}, lanes, "start");
  const View w = weights_of(writer, task, with_innermost(channels_last(x.rank()), 0));
  write_loaders(writer, a, load_code(writer, w, {{"tap", taps}, {"k", {1}}, {"column", {0}}}, lanes));
  return write_thread_positions(writer, 1, size_along(shape, pixels), shape[1], lanes, false);
}

Step write_matmul(KernelWriter& writer, const Task& task, int lanes) {
  const Shape& shape = task.output.shape;
  const int row = task.output.rank() - 2, column = row + 1;
  const std::vector<int> batch = axis_range(0, row);
  const View a = over_batches(task.inputs[0], shape);
  const View b = over_batches(weights_of(writer, task, axis_range(0, column + 1)), shape);
  write_epilogue(writer, task, {{{"at.batch", batch}, {"at.row", {row}}, {"at.column", {column}}}, lanes});
  write_single_tap(writer, offset_code(writer, a, {{"batch", batch}, {"row", {row}}}));
  writer.size_method("depth", a.shape[column]);
  writer.constant("kUnrolledTaps", 1);
  write_loaders(writer, load_code(writer, a, {{"k", {column}}}, 1, "start"),
                load_code(writer, b, {{"batch", batch}, {"k", {row}}, {"column", {column}}}, lanes));
  return write_thread_positions(writer, size_along(shape, batch), shape[row], shape[column], lanes, false);
}

Launch generate_direct_product(const Task& task, int lanes) {
  KernelWriter writer("direct_product", task);
  const bool conv = std::holds_alternative<Conv>(task.op);
  const Step step = conv ? write_convolution(writer, task, lanes) : write_matmul(writer, task, lanes);
  writer.constant("kBias", task.bias.has_value());
  writer.constant("kDistance", task.partners ? task.partners->distance : 0);
  writer.constant("kScaled", task.scale.has_value());
  writer.type("Sum", task.scale && is_integer(task.inputs[0].dtype) ? DType::kI32 : task.result);
  for (const auto& [name, input] : {std::pair{"bias", task.bias}, {"scale", task.scale}}) {
    if (!input) continue;
    const View& term = task.inputs[*input];
    const auto make = [term, dtype = task.result] { return pack(term, dtype, {1}, term.shape[0].constant()); };
    const LoadCode load =
        load_code(writer, writer.packed({name, make}, task.result, term.shape, {1}), {{"column", {0}}}, lanes);
    writer.method(format("{} load_{}(Index column)", load.type, name), format("return {};", load.value));
  }
  return writer.finish(step);
}

}  // namespace

void add_direct_product(const Task& task, const Target& target, Candidates& candidates) {
  const Dim& columns = std::holds_alternative<Conv>(task.op) ? task.output.shape[1] : task.output.shape.back();
  const double outputs = static_cast<double>(product(task.output.shape).typical());
  const double depth = describe(task).flops / 2 / std::max(outputs, 1.0);
  // A few outputs with long sums need all the threads they can get.
  const int lanes = outputs < 16384 && depth > 64
                        ? 1
                        : vector_lanes(task.partners ? task.partners->distance : columns, weight_type(task));
  const double arithmetic_us = outputs * depth / (16.0 * target.multiprocessors * kCyclesPerUs);
  const double us = kLaunchUs + traffic_us(task, target) + arithmetic_us + depth * 0.05;
  candidates.push_back(generic_candidate(us, [&task, lanes] { return generate_direct_product(task, lanes); }));
}

}  // namespace tenon
