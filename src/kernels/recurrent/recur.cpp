#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/epilogue.h"
#include "kernels/codegen/packing.h"
#include "kernels/gpus/spreading.h"
#include "kernels/recurrent/cell.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// How a layer is spread over a team of blocks. recur_mma.cuh has the words.
struct Team {
  DType operand = DType::kF32;
  bool exact = true;
  int blocks = 1, rows = 8, warps = 1, passes = 1;
  int tiles = 0, slices = 0, held_slices = 0, shared_slices = 0;

  int eights() const { return blocks * passes * warps; }
  int buffer_bytes() const { return eights() * 64 * size_of(operand); }
  /// After the two buffers and their barriers.
  int weights_offset() const { return 2 * buffer_bytes() + 16; }
  /// Of one block.
  int slice_bytes() const { return passes * warps * tiles * 1024; }
};

std::vector<int> first_tiles(const Recur& op) {
  std::vector<int> firsts = {0};
  for (const Recur::Phase& phase : op.phases) firsts.push_back(firsts.back() + ceil_div(phase.gates, 2));
  return firsts;
}

std::optional<DType> recurrent_operand(Multiply multiply, const Target& target) {
  if (multiply == Multiply::kF16) return DType::kF16;
  if (multiply == Multiply::kBF16 && target.has_bf16) return DType::kBF16;
  if (multiply == Multiply::kTf32 && target.has_tf32) return DType::kF32;
  return std::nullopt;
}

Team team_of(const Task& task, const Target& target, int blocks, int rows) {
  constexpr int kMostWarps = 16, kOtherRegisters = 64;
  const auto& op = std::get<Recur>(task.op);
  const std::optional<DType> operand = recurrent_operand(op.multiply, target);
  Team team = {operand.value_or(DType::kF32), !operand, blocks, rows};
  const int depth = static_cast<int>(round_up(task.output.shape[3].constant(), 32));
  const int eights = ceil_div(depth / 8, blocks);
  team.passes = ceil_div(eights, kMostWarps);
  team.warps = ceil_div(eights, team.passes);
  team.tiles = first_tiles(op).back();
  team.slices = depth * size_of(team.operand) / 64;

  // A warp's registers come from one quarter of the multiprocessor's.
  const int states = static_cast<int>(task.inputs.size()) - Recur::kFirstState, gates = most_gates(op);
  const int spare = std::min(512 / ((team.warps + 3) / 4) / 8 * 8, 255) - kOtherRegisters - 2 * team.passes * states -
                    4 * gates - (team.exact ? (gates + 4) * rows : 4 * gates);
  const int slice_registers = team.passes * 8 * team.tiles, in_flight = 16 * team.tiles;
  team.held_slices =
      team.slices * slice_registers <= spare ? team.slices : std::max(spare - in_flight, 0) / slice_registers;
  team.shared_slices =
      std::min(team.slices - team.held_slices, (target.shared_bytes - team.weights_offset()) / team.slice_bytes());
  return team;
}

double recurrent_us(const Task& task, const Target& target, const Team& team) {
  // In cycles. What a multiprocessor reads from shared memory and from the L2 cache in one, and the waits of a round.
  constexpr double kSharedRate = 128, kCacheRate = 48, kActivations = 250, kBlockSync = 60, kClusterSync = 450;
  const double phases = static_cast<double>(std::get<Recur>(task.op).phases.size());
  const double weights = 1.0 * team.slices * team.slice_bytes() / size_of(team.operand);
  const double products = team.exact ? weights * team.rows / target.fp32_products_per_cycle
                                     : weights * 4 * size_of(team.operand) / target.products_per_cycle;
  const int streamed_slices = team.slices - team.held_slices - team.shared_slices;
  const double reads = team.slice_bytes() * (team.shared_slices / kSharedRate + streamed_slices / kCacheRate);
  const double step = std::max(products * 4 / std::min(team.warps, 4), reads) +
                      phases * (kActivations * team.passes * ceil_div(team.warps, 8) +
                                (team.blocks > 1 ? kClusterSync + 8 * team.blocks : kBlockSync));
  const std::vector<int64_t> shape = typical(task.output.shape);
  const double blocks = static_cast<double>(ceil_div(shape[1], int64_t{team.rows}) * shape[2] * team.blocks);
  // Clusters leave some multiprocessors out.
  const double waves = std::ceil(blocks / (target.multiprocessors * (team.blocks > 2 ? 0.9 : 1)));
  const double start = team.slices * team.slice_bytes() / kCacheRate;
  return kLaunchUs + waves * (start + step * static_cast<double>(shape[0])) / kCyclesPerUs;
}

/// As the left operands of mma.sync: [direction, eight, slice, tile, half, lane, word, the word's elements].
Tensor pack_recurrent_weights(const View& weights, const Recur& op, const Team& team) {
  const int64_t directions = weights.shape[0].constant(), width = weights.shape[1].constant();
  const int64_t units = weights.shape[2].constant(), in_word = 4 / size_of(team.operand);
  const Tensor dense = pack(weights, DType::kF32, {width * units, units, 1}, directions * width * units);
  std::vector<int> gates;  // Two for each tile, or -1.
  int next_gate = 0;
  for (const Recur::Phase& phase : op.phases)
    for (int gate = 0; gate < round_up(phase.gates, 2); ++gate) gates.push_back(gate < phase.gates ? next_gate++ : -1);

  Tensor packed(DType::kF32, {directions * team.eights() * team.slices * team.tiles * 256 * in_word});
  for (int64_t i = 0; i < packed.count(); ++i) {
    int64_t rest = i;
    const auto digit = [&](int64_t base) { return std::exchange(rest, rest / base) % base; };
    const int64_t element = digit(in_word), word = digit(4), lane = digit(32), half = digit(2);
    const int64_t gate = gates[2 * digit(team.tiles) + word % 2], slice = digit(team.slices);
    const int64_t unit = 8 * digit(team.eights()) + lane / 4;
    const int64_t depth = (16 * slice + 8 * half + word / 2 * 4 + lane % 4) * in_word + element;
    if (gate >= 0 && unit < units && depth < units)
      packed.elements<float>()[i] = dense.elements<float>()[(rest * width + gate * units + unit) * units + depth];
  }
  if (team.operand == DType::kF32 && !team.exact) round_to_tf32(packed);
  return convert(packed, team.operand);
}

Launch generate_team(const Task& task, const Team& team, const Target& target) {
  const auto& op = std::get<Recur>(task.op);
  KernelWriter writer(team.blocks > 1 ? "recur_cluster" : "recur_mma", task);
  write_cell(writer, task, op.multiply != Multiply::kExact);
  writer.type("Operand", team.operand);
  write_narrowing(writer, "narrowing_operand", team.operand, {});
  write_by_phase(writer, "first_tile", first_tiles(op));
  writer.constant("kExact", team.exact);
  writer.constant("kBlocks", team.blocks);
  writer.constant("kRows", team.rows);
  writer.constant("kPasses", team.passes);
  writer.constant("kSlices", team.slices);
  writer.constant("kHeldSlices", team.held_slices);
  writer.constant("kSharedSlices", team.shared_slices);
  writer.constant("kBufferBytes", team.buffer_bytes());
  writer.constant("kWeightsOffset", team.weights_offset());
  const PackedConstant weights = {
      format("recurrent {}", team.eights()),
      [view = task.inputs[Recur::kWeights], op, team] { return pack_recurrent_weights(view, op, team); }};
  writer.method("const auto* weights()",
                format("return {};", writer.pointer(writer.packed(weights, team.operand, {1}, {1}))));
  const Shape& shape = task.output.shape;
  Step step = {.grid = {ceil_div(shape[1], Dim(team.rows)) * team.blocks, shape[2], 1},
               .threads = 32 * team.warps,
               .cluster = team.blocks,
               .shared_bytes = team.weights_offset() + team.shared_slices * team.slice_bytes()};
  if (product(step.grid).max() <= target.multiprocessors)
    step.shared_bytes = spreading_bytes(step.shared_bytes, 1, target);
  return writer.finish(std::move(step), 1);
}

Launch generate_plain_recur(const Task& task) {
  KernelWriter writer("recur", task);
  write_cell(writer, task, false);
  write_element(writer, "weight", task.inputs[Recur::kWeights]);
  return writer.finish(step_over(task.output.shape[1] * task.output.shape[2], 32));
}

}  // namespace

void add_recur(const Task& task, const Target& target, Candidates& candidates) {
  const double terms =
      static_cast<double>((product(task.inputs[Recur::kWeights].shape) * task.output.shape[0]).typical());
  candidates.push_back(generic_candidate(1e3 + terms / 100, [&task] { return generate_plain_recur(task); }));
  // Only on Hopper, where they have been run: the emulator cannot vouch for them elsewhere.
  const bool takes_clusters = target.has_clusters && target.has_wgmma;
  for (const int blocks : {1, 2, 4, 8}) {
    if (!task.inputs[Recur::kWeights].is_packable()) break;
    if (blocks > 1 && (!takes_clusters || task.output.shape[3].constant() < 32 * blocks - 31)) break;
    for (const int rows : {8, 4, 2}) {
      const Team team = team_of(task, target, blocks, rows);
      if (team.shared_slices < 0 || (rows < 8 && !team.exact)) continue;
      candidates.emplace_back(
          blocks > 1   ? "cluster"
          : team.exact ? "fma"
                       : "block",
          format("blocks {} rows {} passes {} held {}", blocks, rows, team.passes, team.held_slices),
          recurrent_us(task, target, team), [&task, team, &target] { return generate_team(task, team, target); });
    }
  }
  for (Candidate& candidate : candidates) candidate.follows_data = true;
}

}  // namespace tenon
