#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/epilogue.h"
#include "kernels/ordering/ordering.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

// A block that shares its row takes at least this many elements, and has a warp for each level of the tree and one
// more.
constexpr int64_t kSmallestSharedTile = 2048;
constexpr int kMostLevels = 7;

struct ScanShape {
  int team = 1;
  int items = 1;  ///< Loads that a thread makes at a time.
  int lanes = 1;
  bool shares_rows = false;

  int64_t tile() const { return int64_t{team} * items * lanes; }
};

/// Adds Carry and carry_on. A float32 sum that grows by one tile at a time would lose its later terms.
void write_carry(KernelWriter& writer, Reduction reduction, DType result) {
  const bool wide = reduction == Reduction::kSum && result == DType::kF32;
  writer.type("Carry", wide ? DType::kF64 : result);
  writer.line(
      format("static DEVICE Carry carry_on(Carry a, Result b) {{ return {}; }}", wide ? "a + b" : "combine(a, b)"));
}

Launch generate_scan(const Task& task, const ScanShape& shape) {
  const Scan& scan = std::get<Scan>(task.op);
  const View& x = task.inputs[0];
  const std::vector<int> row_axes = axes_beside(x, scan.axis);
  const Dim rows = size_along(x.shape, row_axes), tiles = ceil_div(x.shape[scan.axis], Dim(shape.tile()));

  KernelWriter writer(shape.team == 1 ? "scan" : "scan_tiles", task);
  write_epilogue(writer, task, {{{"at.row", row_axes}, {"at.column", {scan.axis}}}, shape.lanes});
  write_reduction(writer, scan.reduction, task.result);
  write_carry(writer, scan.reduction, task.result);
  writer.constant("kExclusive", scan.exclusive);
  writer.constant("kReverse", scan.reverse);
  writer.constant("kTeam", shape.team);
  writer.constant("kItems", shape.items);
  writer.size_method("rows", rows);
  writer.size_method("columns", x.shape[scan.axis]);
  const LoadCode load = load_code(writer, x, {{"row", row_axes}, {"column", {scan.axis}}}, shape.lanes);
  writer.method(format("{} load_x(Index row, Index column)", load.type), format("return {};", load.value));

  int levels = 0;
  if (shape.shares_rows) {
    for (levels = 1; levels < kMostLevels && tiles.max() > int64_t{1} << 5 * levels;) ++levels;
    const View& scratch = task.inputs[*task.scratch];
    const std::string words = writer.pointer(scratch);
    writer.method("u64* tree(Index row)", format("return {} + row * {};", words, writer.size(scratch.strides[0])));
  }
  writer.constant("kLevels", levels);
  const Step step = step_over(rows * shape.team * (shape.shares_rows ? tiles : 1), std::max(shape.team, 128));
  // Left to itself, ptxas spills 64-bit items for the sake of more resident blocks.
  return writer.finish(step, size_of(task.result) > 4 ? 1 : 0);
}

}  // namespace

// A level has a 32nd of the slots of the one below it, and one more.
Dim scan_scratch_words(const Dim& length, DType result) {
  return (2 * ceil_div(length, Dim(kSmallestSharedTile)) + kMostLevels) * (size_of(result) > 4 ? 2 : 1);
}

void add_scan(const Task& task, const Target& target, Candidates& candidates) {
  const View& x = task.inputs[0];
  const int axis = std::get<Scan>(task.op).axis;
  const Dim& length = x.shape[axis];
  const bool inner = is_contiguous(x, std::vector{axis});
  const int lanes = inner ? vector_lanes(length, x.dtype) : 1;
  const int most_items = std::min(32 / lanes, 16) / (size_of(task.result) > 4 ? 2 : 1);
  const auto rows = static_cast<double>(size_along(x.shape, axes_beside(x, axis)).typical());

  const auto offer = [&](int team, int items, bool shares_rows) {
    const int64_t needed = ceil_div(length.max(), int64_t{team} * lanes);
    const ScanShape shape = {team, shares_rows ? items : static_cast<int>(std::clamp<int64_t>(needed, 1, items)), lanes,
                             shares_rows};
    const auto tiles = static_cast<double>(ceil_div(length.typical(), shape.tile()));
    // Neighbouring threads should together read whole sectors.
    const double waste = inner == (team > 1) ? 1 : inner ? 3 : 8;
    const double trips = shape.items + (team > 1 ? 10 : 6);
    const double us = kLaunchUs + traffic_us(task, target) * waste +
                      (shares_rows ? 2 + 0.2 * latency_us(rows * tiles * team, trips, target)
                                   : latency_us(rows * team, tiles * trips, target));
    const auto generate = [&task, shape] { return generate_scan(task, shape); };
    if (team == 1)
      candidates.push_back(generic_candidate(us, generate));
    else if (shares_rows)
      candidates.emplace_back("look-back", format("{}x{}", team, items), us, generate);
    else
      candidates.emplace_back("team", std::to_string(team), us, generate);
  };
  offer(1, most_items, false);
  for (const int team : {32, 128, 512})
    if (int64_t{team} * lanes <= 2 * length.max()) offer(team, most_items, false);
  if (!task.scratch) return;
  for (const auto& [team, items] : {std::pair{256, most_items}, {512, most_items}, {256, most_items / 2}})
    if (int64_t{team} * items * lanes >= kSmallestSharedTile) offer(team, items, true);
}

}  // namespace tenon
