// The kernels that find a lidar tensor's sites and their neighbours. They take no epilogue, and have only a generic
// form.
#include "ir/sites.h"

#include "kernels/codegen/access.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int kSiteThreads = 256;

void write_reach(KernelWriter& writer, const GridWindow& window) {
  const sites::Reach reach = reach_of(window);
  std::string numbers;
  for (const int* three : {reach.from, reach.to, reach.size, reach.stride, reach.dilation, reach.padding})
    numbers += format("{{{}, {}, {}}}, ", three[0], three[1], three[2]);
  writer.line(format("static DEVICE sites::Reach reach() {{ return {{{}{}}}; }}", numbers, reach.transposed));
  writer.constant("kTaps", taps_of(window.window));
}

Launch generate(const MarkCells& op, const Task& task) {
  KernelWriter writer("mark_cells", task);
  write_reach(writer, op.reach);
  write_element(writer, "cell", task.inputs[0], "length");
  write_element(writer, "word", task.output, "words");
  return writer.finish(step_over(task.inputs[0].shape[0], kSiteThreads));
}

Launch generate(const ListCells&, const Task& task) {
  KernelWriter writer("list_cells", task);
  write_element(writer, "word", task.inputs[0], "words");
  write_element(writer, "rank", task.inputs[1]);
  write_element(writer, "cell", task.output, "rows");
  // A small grid is well filled, and a word would be a long chain of stores for one thread.
  const int parts = task.inputs[0].shape[0].max() * 4 <= task.output.shape[0].max() ? 8 : 1;
  writer.constant("kParts", parts);
  return writer.finish(step_over(max(task.inputs[0].shape[0] * parts, task.output.shape[0]), kSiteThreads));
}

Launch generate(const FindNeighbours& op, const Task& task) {
  KernelWriter writer("find_neighbours", task);
  write_reach(writer, op.reach);
  writer.constant("kSummary", op.summary);
  write_element(writer, "cell", task.inputs[0], "rows");
  write_element(writer, "count", task.inputs[1]);
  write_element(writer, "word", task.inputs[2], "words");
  write_element(writer, "rank", task.inputs[3]);
  if (op.summary)
    write_element(writer, "summary", task.output);
  else
    writer.method("void store(Index row, Index tap, const Packed<i32, 4>& four)",
                  store_code(writer, task.output, {{"row", {0}}, {"tap", {1}}}, 4, "four"));
  // Small blocks, since the rows below the count may be few.
  return writer.finish(step_over(task.output.shape[0], 128));
}

Launch generate(const GroupPositions&, const Task& task) {
  KernelWriter writer("group_positions", task);
  write_element(writer, "group", task.inputs[0], "length");
  write_element(writer, "slot", task.output, "groups");
  writer.size_method("slots", task.output.shape[1]);
  return writer.finish(step_over(task.inputs[0].shape[0], kSiteThreads));
}

}  // namespace

std::vector<Task> site_subtasks(Task task, const Target&, const Allocate&) {
  // The threads of these two combine into the output, which starts empty.
  const bool marks = std::holds_alternative<MarkCells>(task.op);
  if (!marks && !std::holds_alternative<GroupPositions>(task.op)) return {std::move(task)};
  task.add_input(task.output);
  return {fill_task(task.output, marks ? 0 : -1), task};
}

void add_sites(const Task& task, const Target& target, Candidates& candidates) {
  const auto generate_any = [&task]<class T>(const T& op) -> Launch {
    if constexpr (SparsePrimitive<T> && !std::is_same_v<T, SparseConv> && !std::is_same_v<T, SumRuns>)
      return generate(op, task);
    else
      fail(ErrorCode::kInternal, "{} has no kernel among those of sites", name_of(task.op));
  };
  candidates.push_back(generic_candidate(kLaunchUs + traffic_us(task, target),
                                         [&task, generate_any] { return std::visit(generate_any, task.op); }));
}

}  // namespace tenon
