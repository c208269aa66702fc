// A user's kernel among our own, with the copies that make its operands dense and of the types that it declares.
#include "ir/plugin_kernel.h"
#include "kernels/codegen/packing.h"
#include "kernels/task/entries.h"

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

std::vector<Task> plugin_subtasks(Task given, const Target&, const Allocate& allocate) {
  const Custom& op = std::get<Custom>(given.op);
  const View& output = given.output;
  const PluginKernel& kernel = *op.kernel;
  const auto type_of = [&](const PluginKernel::Operand& part) {
    return part.follows_precision ? output.dtype : part.dtype;
  };
  const auto in_place_of = [&](const View& view, DType dtype) {
    return allocate(dtype, view.shape, row_major_strides(view.shape));
  };
  const DType result = kernel.is_packed() ? DType::kU8 : type_of(kernel.outputs.front());
  std::vector<Task> tasks;
  Task task = task_of(op, {}, result);
  for (size_t i = 0; i < given.inputs.size(); ++i) {
    const DType dtype = type_of(kernel.inputs[i]);
    View view = std::move(given.inputs[i]);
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
    tasks.push_back(fill_task(task.output, 0));
    task.inputs.push_back(task.output);
  }
  tasks.push_back(task);
  if (!is_dense(output, result)) tasks.push_back(explained_copy(task.output, output, kCause));
  return tasks;
}

}  // namespace tenon
