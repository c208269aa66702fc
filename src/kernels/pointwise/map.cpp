#include "kernels/codegen/epilogue.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// Adds is_in_place(), and an epilogue that says which elements change.
void write_changes(KernelWriter& writer, const Task& task, const EpilogueForm& form) {
  const std::string from = writer.pointer(task.sides[*task.updated_side]);
  writer.method("bool is_in_place()", format("return {} == {};", from, writer.pointer(task.output)));
  Task changes = task;
  changes.epilogue =
      task.epilogue->kind == Expr::Kind::kSelect ? task.epilogue->operands[0] : Expr::integer(0, DType::kBool);
  changes.output.dtype = DType::kBool;
  writer.member("Changes", [&] { write_epilogue(writer, changes, form); });
}

}  // namespace

void add_map(const Task& task, const Target& target, Candidates& candidates) {
  const auto generate = [&task] {
    const View& y = task.output;
    const Dim count = product(y.shape);
    const std::vector<int> order = memory_order(y.shape, y.strides);
    const std::vector<Run> runs = runs_of(y, order);
    const int lanes = runs.empty() ? 1 : vector_lanes(runs.front().size, y.dtype);
    KernelWriter writer("map", task);
    write_epilogue(writer, task, {{{"at.column", order}}, lanes});
    writer.size_method("count", count);
    writer.constant("kUpdates", task.updated_side.has_value());
    if (task.updated_side) write_changes(writer, task, {{{"at.column", order}}, lanes});
    return writer.finish(step_over(floor_div(count, Dim(lanes)), 256));
  };
  candidates.push_back(generic_candidate(kLaunchUs + traffic_us(task, target), generate));
}

}  // namespace tenon
