#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/epilogue.h"
#include "kernels/families.h"

namespace tenon {
namespace {

constexpr int kMostKeptElements = 64;

Launch generate_softmax(const Task& task, int team, int lanes, int64_t kept) {
  const Softmax& softmax = std::get<Softmax>(task.op);
  const View& x = task.inputs[0];
  std::vector<int> row_axes = memory_order(x.shape, x.strides);
  std::erase(row_axes, softmax.axis);
  const Dim rows = size_along(x.shape, row_axes);

  KernelWriter writer("softmax", task);
  write_epilogue(writer, task, {{{"at.row", row_axes}, {"at.column", {softmax.axis}}}, lanes});
  writer.constant("kTeam", team);
  writer.constant("kKept", kept);
  writer.constant("kLog", softmax.log);
  writer.line(format("static DEVICE Result lowest() {{ return {}; }}", literal(task.result, -HUGE_VAL, 0)));
  writer.line("static DEVICE Result exp(Result x) { return scalar::exp(x); }");
  writer.size_method("rows", rows);
  writer.size_method("columns", x.shape[softmax.axis]);
  const LoadCode load = load_code(writer, x, {{"row", row_axes}, {"column", {softmax.axis}}}, lanes);
  writer.method(format("{} load_x(Index row, Index column)", load.type), format("return {};", load.value));
  return writer.finish(step_over(rows * team, std::max(team, 128)));
}

}  // namespace

void add_softmax(const Task& task, const Target& target, Candidates& candidates) {
  const View& x = task.inputs[0];
  const int axis = std::get<Softmax>(task.op).axis;
  const bool inner = is_contiguous(x, std::vector{axis});
  const int lanes = inner ? vector_lanes(x.shape[axis], x.dtype) : 1;
  const double loads = static_cast<double>(x.shape[axis].typical()) / lanes;
  const double rows = static_cast<double>(product(x.shape).typical()) / std::max(1.0, loads * lanes);
  for (const int team : {1, 8, 32, 128, 512}) {
    if (team > 1 && team > 2 * loads) break;
    int64_t kept = ceil_div(x.shape[axis].max(), int64_t{team} * lanes);
    if (kept * lanes > kMostKeptElements) kept = 0;
    const double passes = kept > 0 ? 1 : 2.5;
    const double waste = inner ? std::max(1.0, 64.0 / (team * lanes * size_of(x.dtype))) : std::min(team, 8);
    const double us = kLaunchUs + traffic_us(task, target) * passes * waste +
                      latency_us(rows * team, std::ceil(loads / team) * passes + std::log2(team), target);
    candidates.push_back({team == 1 ? "generic" : format("team {}", team), us, team == 1,
                          [&task, team, lanes, kept] { return generate_softmax(task, team, lanes, kept); }});
  }
}

}  // namespace tenon
