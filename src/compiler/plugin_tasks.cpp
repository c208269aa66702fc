#include "compiler/plugin_tasks.h"

#include "ir/plugin_kernel.h"
#include "kernels/codegen/packing.h"

namespace tenon {
namespace {

constexpr std::string_view kCause = "the plugin takes dense tensors of its own types";

bool is_dense(const View& view, DType dtype) {
  const Shape strides = row_major_strides(view.shape);
  for (int axis = 0; axis < view.rank(); ++axis)
    if (!is_one(view.shape[axis]) && view.strides[axis] != strides[axis]) return false;
  return view.dtype == dtype && (view.offset * size_of(dtype)).is_multiple_of(16);
}

}  // namespace

std::vector<Task> plugin_tasks(const Custom& op, std::span<const View> inputs, const View& output,
                               const Allocate& allocate) {
  const PluginKernel& kernel = *op.kernel;
  const auto type_of = [&](const PluginKernel::Operand& part) {
    return part.follows_precision ? output.dtype : part.dtype;
  };
  const auto in_place_of = [&](const View& view, DType dtype) {
    return allocate(dtype, view.shape, row_major_strides(view.shape));
  };
  const DType result = kernel.is_packed() ? DType::kU8 : type_of(kernel.outputs.front());
  std::vector<Task> tasks;
  Task task = {.op = op, .epilogue = Expr::input(0, result), .result = computed_type(result)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DType dtype = type_of(kernel.inputs[i]);
    View view = inputs[i];
    if (!is_dense(view, dtype) && view.is_packable()) {
      const std::vector<int64_t> strides = typical(row_major_strides(view.shape));
      view = view_of_constant(pack(view, dtype, strides, product(view.shape).constant()).reshaped(typical(view.shape)));
    } else if (!is_dense(view, dtype)) {
      tasks.push_back(explained_copy(view, in_place_of(view, dtype), kCause));
      view = tasks.back().output;
    }
    task.inputs.push_back(std::move(view));
  }
  task.output = is_dense(output, result) ? output : in_place_of(output, result);
  if (kernel.starts_from_zeros) {
    const Expr zero = Expr::integer(0, result);
    tasks.push_back({.op = Map{zero}, .epilogue = zero, .result = zero.type(), .output = task.output});
    task.inputs.push_back(task.output);
  }
  tasks.push_back(task);
  if (!is_dense(output, result)) tasks.push_back(explained_copy(task.output, output, kCause));
  return tasks;
}

View unpacked(const View& bytes, const Unpack& op, const Shape& shape) {
  TENON_ASSERT(bytes.offset == Dim(0));
  return {op.stored, shape, row_major_strides(shape), op.offset_bytes / size_of(op.stored), bytes.buffer};
}

void check_plugins_fit(const Plan& plan, const Target& target) {
  for (const Program& program : plan.programs) {
    for (const Step& step : program.steps) {
      const int bytes = step.shared_bytes + plan.kernels[step.kernel].static_shared_bytes;
      if (step.info.variant != "plugin" || bytes <= target.shared_bytes) continue;
      fail(ErrorCode::kInvalidArgument,
           "{} needs {} bytes of shared memory, and a block on {} may have {}. Ask for less", step.info.name, bytes,
           target.arch, target.shared_bytes);
    }
  }
}

}  // namespace tenon
