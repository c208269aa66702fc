#include "kernels/gpus/cost_model.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tenon {
namespace {

/// The constants of one method's estimate. tools/fit_cost_model.py has them in this order, and the same formula.
struct TileFit {
  double launch_us = kLaunchUs;
  double multiply = 1;          ///< Times the family's own count of cycles.
  double bytes_per_cycle = 94;  ///< Into one multiprocessor.
  double latency_cycles = 700;
  double overlap = INFINITY;  ///< 1 if multiplying and loading take turns, and infinite if only the slower counts.
  double unhidden = 1;        ///< Times the family's own count, in each wave of blocks.
  double wave_cycles = 0;
  double issued = 0;  ///< The part of the unhidden cycles that a block's neighbours cannot hide either.
  /// Blocks that start while the kernel before still holds some multiprocessors land together on the others.
  double crowding = 0;
  double evenness = 0;  ///< How far a last wave that is not full is the shorter for it.
  double line_cycles = 0;
};

struct MethodFit {
  std::string_view family;
  std::string_view method;
  TileFit fit;
};

constexpr MethodFit kMethodFits[] = {
#include "kernels/gpus/fitted.inc"
};

TileFit fit_of(std::string_view family, std::string_view method, const Target& target) {
  // These run the main loop of a method that was timed, and compete with it.
  if (method == "grouped") return fit_of(family, "halo", target);
  if (family == "pooled_patches") return fit_of("halo_wgmma", method, target);
  if (family == "two_four_product")
    return target.has_later_wgmma ? fit_of("gemm_wgmma", "wgmma", target) : fit_of("gemm_mma", "mma", target);
  for (const MethodFit& row : kMethodFits)
    if (row.family == family && row.method == method) return row.fit;
  return {};
}

double tiled_us(const TiledProblem& problem, const Target& target, const TileFit& fit) {
  // These two are the same for all methods, or they would choose among those wherever memory is slower than it was on
  // the GPU that was timed.
  constexpr double kL2Speedup = 4, kMemoryShare = 0.8;
  const TileWork& work = problem.work;
  const double share = work.blocks / target.multiprocessors, most = std::max(1.0, std::ceil(share));
  const double room = std::max(0.0, 1 - most / work.resident);
  const double in_turn =
      most - std::min(1.0, fit.evenness) * (most - std::max(1.0, share)) + fit.crowding * std::min(1.0, share) * room;

  const double l2_rate =
      kL2Speedup * target.bytes_per_us / kCyclesPerUs / std::clamp<double>(work.blocks, 1, target.multiprocessors);
  const double ring_rate = std::min<double>(work.resident, in_turn) * work.bytes_in_flight / fit.latency_cycles;
  const std::array limits = {fit.multiply * work.multiply_cycles,
                             work.loaded_bytes / fit.bytes_per_cycle + work.lines * fit.line_cycles,
                             work.loaded_bytes / l2_rate, work.loaded_bytes / ring_rate};
  const double longest = std::ranges::max(limits);
  double powers = 0;
  for (const double cycles : limits) powers += cycles < longest ? std::pow(cycles / longest, fit.overlap) : 1;
  const double busy = longest * std::pow(powers, 1 / fit.overlap) + fit.issued * work.unhidden_cycles;

  const double wave = fit.unhidden * work.unhidden_cycles + fit.wave_cycles;
  const double cycles = work.takes_turns ? std::max(in_turn * busy + wave, std::ceil(most / 2) * (busy + wave))
                                         : in_turn * busy + std::ceil(most / work.resident) * wave;
  return fit.launch_us + std::hypot(cycles / kCyclesPerUs, kMemoryShare * problem.memory_bytes / target.bytes_per_us);
}

}  // namespace

double traffic_us(const Task& task, const Target& target) { return describe(task).bytes / target.bytes_per_us; }

double latency_us(double threads, double trips, const Target& target) {
  return std::max(1.0, threads / (target.multiprocessors * 1024.0)) * trips * 0.08;
}

double fitted_us(std::string_view family, std::string_view method, const TiledProblem& problem, const Target& target) {
  return tiled_us(problem, target, fit_of(family, method, target));
}

Estimate estimate_us(const Task& task, const Target& target, const TileWork& work) {
  const TiledProblem problem = {work, describe(task).bytes};
  return {tiled_us(problem, target, {}), problem};
}

Estimate estimate_us(const Group& group, const Target& target, const TileWork& work) {
  const TiledProblem problem = {work, describe(group).bytes};
  return {tiled_us(problem, target, {}), problem};
}

}  // namespace tenon
