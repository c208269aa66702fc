#include <algorithm>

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

Launch generate_map(const Task& task, int most_lanes) {
  const View& y = task.output;
  const Dim count = product(y.shape);
  const std::vector<int> order = memory_order(y.shape, y.strides);
  const std::vector<Run> runs = runs_of(y, order);
  const int lanes = runs.empty() ? 1 : std::min(vector_lanes(runs.front().size, y.dtype), most_lanes);
  KernelWriter writer("map", task);
  write_epilogue(writer, task, {{{"at.column", order}}, lanes});
  writer.size_method("count", count);
  writer.constant("kUpdates", task.updated_side.has_value());
  if (task.updated_side) write_changes(writer, task, {{{"at.column", order}}, lanes});
  return writer.finish(step_over(floor_div(count, Dim(lanes)), 256));
}

}  // namespace

void add_map(const Task& task, const Target& target, Candidates& candidates) {
  const double us = kLaunchUs + traffic_us(task, target);
  candidates.push_back(generic_candidate(us, [&task] { return generate_map(task, INT32_MAX); }));

  // A long expression for few elements would keep only a few multiprocessors busy, with whole vectors for each thread.
  constexpr size_t kFewestLongSteps = 256;
  const int64_t each = product(task.output.shape).typical() / target.multiprocessors;
  if (each > 1024 || to_tape(task.epilogue).size() < kFewestLongSteps) return;
  const int lanes = each > 256 ? 2 : 1;
  candidates.emplace_back("narrow", std::to_string(lanes), us * (lanes == 1 ? 0.9 : 1.1),
                          [&task, lanes] { return generate_map(task, lanes); });
}

}  // namespace tenon
