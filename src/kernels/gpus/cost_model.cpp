#include "kernels/gpus/cost_model.h"

#include <algorithm>
#include <cmath>

namespace tenon {
namespace {

double tiled_us(double bytes, const Target& target, const TileWork& work) {
  // These figures, and those in the families' estimates, are a fit to 1,144 timings of ResNet-50's layers on an H200.
  constexpr double kLatencyCycles = 700, kBytesPerCycle = 94, kL2Speedup = 4;
  const double in_turn = std::max(1.0, std::ceil(work.blocks / target.multiprocessors));
  const double together = std::min<double>(work.resident, in_turn);
  const double l2_share =
      kL2Speedup * target.bytes_per_us / kCyclesPerUs / std::clamp<double>(work.blocks, 1, target.multiprocessors);
  const double rate = std::min({kBytesPerCycle, l2_share, together * work.bytes_in_flight / kLatencyCycles});
  const double busy = std::max(work.multiply_cycles, work.loaded_bytes / rate);
  const double own_cycles = work.takes_turns ? std::max(in_turn * busy + work.unhidden_cycles,
                                                        std::ceil(in_turn / 2) * (busy + work.unhidden_cycles))
                                             : in_turn * busy + std::ceil(in_turn / together) * work.unhidden_cycles;
  const double own_us = own_cycles / kCyclesPerUs;
  return kLaunchUs + std::hypot(own_us, 0.8 * (bytes / target.bytes_per_us));
}

}  // namespace

double traffic_us(const Task& task, const Target& target) { return describe(task).bytes / target.bytes_per_us; }

double latency_us(double threads, double trips, const Target& target) {
  return std::max(1.0, threads / (target.multiprocessors * 1024.0)) * trips * 0.08;
}

double estimate_us(const Task& task, const Target& target, const TileWork& work) {
  return tiled_us(describe(task).bytes, target, work);
}

double estimate_us(const Group& group, const Target& target, const TileWork& work) {
  return tiled_us(describe(group).bytes, target, work);
}

}  // namespace tenon
