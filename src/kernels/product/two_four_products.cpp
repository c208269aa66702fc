#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/tma_ring.h"
#include "kernels/product/two_four_weights.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct TwoFourTile {
  int rows, bands;
  int groups;  ///< Of four warps: side by side along the columns with wgmma, and along the rows with mma.sync.
  int resident;
};

constexpr TwoFourTile kTwoFourWgmmaTiles[] = {{192, 2, 2, 1}, {128, 2, 2, 1}, {256, 1, 2, 1},
                                              {128, 2, 1, 2}, {128, 1, 2, 2}, {64, 2, 1, 3},
                                              {128, 1, 1, 3}, {64, 1, 1, 3},  {32, 1, 1, 3}};
constexpr TwoFourTile kTwoFourMmaTiles[] = {{128, 4, 2, 1}, {128, 2, 2, 1}, {64, 4, 1, 1},
                                            {64, 2, 1, 2},  {128, 1, 2, 2}, {32, 1, 1, 4}};

struct TwoFourPlan {
  TwoFourTile tile;
  int columns = 0;
  int b_bytes = 0;
  int64_t steps = 0;
  int slots = 0;

  int slot_bytes() const { return tile.rows * 128 + b_bytes; }
};

TwoFourPlan plan_for(const Gemm& gemm, const TwoFourTile& tile, int columns, int64_t steps, int room) {
  TwoFourPlan plan = {tile, columns, two_four_block_bytes(gemm, columns), steps};
  plan.slots = std::min(room / plan.slot_bytes(), 8);
  return plan;
}

Dim write_tile(KernelWriter& writer, const Gemm& gemm, const TwoFourPlan& plan, int tap_bytes) {
  gemm.write_output(writer, plan.columns, !gemm.rows.is_multiple_of(plan.tile.rows), 2 * plan.tile.bands);
  write_two_four_weights(writer, gemm, {plan.columns, plan.tile.bands, tap_bytes});
  return gemm.write_tiles(writer, plan.tile.rows, plan.columns);
}

Blocking whole_blocks(const Gemm& gemm) {
  const int elements = 128 / size_of(gemm.operand);
  const Dim per_tap = ceil_div(gemm.depth, Dim(elements));
  return {128, elements, per_tap, 1, per_tap * gemm.taps};
}

Launch generate_two_four_wgmma(const Gemm& gemm, const TwoFourPlan& plan) {
  const TwoFourTile& tile = plan.tile;
  const Blocking blocking = whole_blocks(gemm);
  const int shared_bytes = plan.slots * plan.slot_bytes() + kBarrierBytes;
  KernelWriter writer("two_four_wgmma", gemm.task);
  const Dim tiles = write_tile(writer, gemm, plan, 128);
  const bool hands_over = tile.rows * tile.bands >= 192;
  const int threads =
      write_ring(writer, blocking, {tile.groups, tile.resident, hands_over, plan.slots, 1, plan.b_bytes, shared_bytes});
  write_prefetch(writer, {write_a_loader(writer, gemm, tile.rows, blocking)});
  writer.method("void load_b(u32 to, u32 barrier, const At& tile, u32 block)",
                "load_bytes(to, b(tile, block), barrier, kBBytes);");
  return writer.finish({.grid = {tiles, 1, 1}, .threads = threads, .shared_bytes = shared_bytes, .persistent = true},
                       tile.resident);
}

Launch generate_two_four_mma(const Gemm& gemm, const TwoFourPlan& plan) {
  KernelWriter writer("two_four_mma", gemm.task);
  const Dim tiles = write_tile(writer, gemm, plan, 16);
  gemm.write_row_copies(writer, 128);
  writer.constant("kBBytes", plan.b_bytes);
  writer.constant("kWarpsM", plan.tile.groups);
  writer.constant("kSlots", plan.slots);
  return writer.finish(
      {.grid = {tiles, 1, 1}, .threads = 128 * plan.tile.groups, .shared_bytes = plan.slots * plan.slot_bytes()}, 1);
}

Candidate candidate_of(const Gemm& gemm, const TwoFourPlan& plan, const Target& target, bool on_hopper) {
  const double steps = static_cast<double>(plan.steps), outputs = plan.tile.rows * plan.columns;
  const double cycles_per_step =
      on_hopper ? plan.columns / 32.0 * (16 + plan.tile.rows / 2.0) : 1.3 * outputs * 32 / target.products_per_cycle;
  const Estimate us = estimate_us(gemm.task, target,
                                  {.blocks = gemm.typical_tiles(plan.tile.rows, plan.columns),
                                   .resident = plan.tile.resident,
                                   .multiply_cycles = steps * cycles_per_step,
                                   .loaded_bytes = steps * plan.slot_bytes(),
                                   .bytes_in_flight = (plan.slots - 1.0) * plan.slot_bytes(),
                                   .unhidden_cycles = (on_hopper ? 40 : 150) * steps + 200 + 0.07 * outputs});
  Candidate candidate("sparse",
                      format("{} {}x{} bands {} stages {}", on_hopper ? "wgmma" : "mma", plan.tile.rows, plan.columns,
                             plan.tile.bands, plan.slots),
                      us, [gemm, plan, on_hopper] {
                        return on_hopper ? generate_two_four_wgmma(gemm, plan) : generate_two_four_mma(gemm, plan);
                      });
  candidate.two_four = true;
  return candidate;
}

}  // namespace

void add_two_four_products(const Task& task, const Target& target, Candidates& candidates) {
  const std::optional<Gemm> gemm = target.has_two_four_mma && !task.partners ? Gemm::of(task, target) : std::nullopt;
  if (!gemm || !has_two_four_weights(*gemm)) return;
  const bool on_hopper = target.has_later_wgmma && target.has_tma && a_is_mappable(*gemm);
  for (const TwoFourTile& tile : on_hopper ? std::span<const TwoFourTile>(kTwoFourWgmmaTiles) : kTwoFourMmaTiles) {
    TwoFourPlan plan = on_hopper
                           ? plan_for(*gemm, tile, 64 * tile.bands * tile.groups, whole_blocks(*gemm).steps.constant(),
                                      shared_bytes_for_one(tile.resident, target) - kBarrierBytes)
                           : plan_for(*gemm, tile, 64 * tile.bands, ceil_div(gemm->chunks().constant(), int64_t{8}),
                                      target.shared_bytes);
    if (!on_hopper) plan.slots = std::min(plan.slots, 3);
    // An epilogue needs registers of its own for many side inputs, and for columns that it stores one by one.
    const size_t sides = elementwise_sides(task).size();
    const bool crowded = ((sides > 2 || gemm->lanes(2 * tile.bands) == 1) && tile.rows * tile.bands > 64) ||
                         (sides > 0 && tile.bands == 4 && is_float(gemm->operand) && task.scale);
    if (plan.slots >= 2 && !crowded && plan.columns < gemm->columns.constant() + 128)
      candidates.push_back(candidate_of(*gemm, plan, target, on_hopper));
  }
}

}  // namespace tenon
