#include "kernels/probes/probes.h"

#include "kernels/codegen/writer.h"
#include "kernels/task/families.h"

namespace tenon {
namespace {

View flat_view(int buffer, DType dtype, int64_t count) {
  const Dim length(Symbol{.name = "count", .min = 0, .typical = count, .max = int64_t{1} << 38});
  return {.dtype = dtype, .shape = {length}, .strides = {1}, .buffer = buffer};
}

Launch fill_buffer(const View& view, const Expr& value, const Target& target) {
  return generic_launch(map_task(value, {}, view), target);
}

}  // namespace

Launch fill_with_noise(int buffer, DType dtype, int64_t count, const Target& target) {
  const auto number = [](int64_t value) { return Expr::integer(value, DType::kU32); };
  // The count joins in so that a task's operands mostly differ from one another.
  const View view = flat_view(buffer, dtype, count);
  Expr bits = cast(Expr::index(0) + Expr::size(view.shape[0]), DType::kU32);
  for (const int64_t factor : {0x9E3779B1, 0x85EBCA6B}) {
    bits = bits * number(factor);
    bits = apply(ScalarOp::kXor, bits, apply(ScalarOp::kShiftRight, bits, number(15)));
  }
  const int levels = dtype == DType::kBool ? 2 : is_integer(dtype) && size_of(dtype) == 1 ? 61 : 5;
  const Expr digit = cast(apply(ScalarOp::kRemainder, bits, number(levels)), computed_type(dtype));
  return fill_buffer(view, is_float(dtype) ? digit * digit.like(0.5) - digit.like(1) : digit, target);
}

Launch fill_with_marker(int buffer, DType dtype, int64_t count, const Target& target) {
  return fill_buffer(flat_view(buffer, dtype, count), Expr::constant(dtype, 77), target);
}

Launch fill_with_zeros(int buffer, DType dtype, int64_t count, const Target& target) {
  return fill_buffer(flat_view(buffer, dtype, count), Expr::constant(dtype, 0), target);
}

Launch compare_buffers(int actual, int expected, DType dtype, int64_t count, int verdict, double floor) {
  const Task task = copy_task(flat_view(actual, dtype, count), flat_view(expected, dtype, count));
  // One unit in the last place of the narrow floats; for the others, a long sum of rounded terms in another order.
  const double tolerance = dtype == DType::kF16      ? 0x1p-10
                           : dtype == DType::kBF16   ? 0x1p-7
                           : dtype == DType::kF8E4M3 ? 0x1p-3
                                                     : 0x1p-13;
  KernelWriter writer("compare", task);
  writer.size_method("count", task.output.shape[0]);
  writer.method("auto* actual()", format("return {};", writer.pointer(task.sides[0])));
  writer.method("auto* expected()", format("return {};", writer.pointer(task.output)));
  writer.method("i32* verdict()", format("return {};", writer.pointer({.dtype = DType::kI32, .buffer = verdict})));
  writer.line(format("static DEVICE float tolerance() {{ return {}; }}", literal(DType::kF32, tolerance, 0)));
  writer.line(format("static DEVICE float floor() {{ return {}; }}", literal(DType::kF32, floor, 0)));
  return writer.finish(step_over(task.output.shape[0], 256));
}

}  // namespace tenon
