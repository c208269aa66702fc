// What the families estimate their candidates' times with.
#pragma once

#include <optional>
#include <string_view>

#include "kernels/gpus/target.h"
#include "kernels/task/group.h"

namespace tenon {

/// The cost model's clock.
constexpr double kCyclesPerUs = 1700;
/// What a kernel that does next to nothing takes, from its dependency's end to its own.
constexpr double kLaunchUs = 1.1;

/// The time to move the task's tensors once through device memory.
double traffic_us(const Task& task, const Target& target);

/// A kernel of `threads` threads that each wait for `trips` loads, several at a time.
double latency_us(double threads, double trips, const Target& target);

/// A tiled kernel as the cost model sees it.
struct TileWork {
  double blocks = 0;
  int resident = 1;            ///< Blocks on one multiprocessor at a time.
  double multiply_cycles = 0;  ///< Of one block, with the tensor cores to itself.
  double loaded_bytes = 0;     ///< By one block.
  double bytes_in_flight = 0;  ///< Of one block.
  double unhidden_cycles = 0;  ///< Of one block's start and epilogue, which only other blocks can overlap.
  bool takes_turns = false;    ///< Two warpgroups have a tile each, and one's epilogue overlaps the other's products.
  double lines = 0;            ///< That TMA fetches for one block. A short one takes about as long as a full one.
};

/// All that a tiled kernel's estimate follows from, beside the GPU.
struct TiledProblem {
  TileWork work;
  double memory_bytes = 0;  ///< What its group moves through device memory.
};

/// A time, with its grounds if it is a tiled kernel's. A candidate that is given those gets its method's own fit.
struct Estimate {
  // NOLINTBEGIN(google-explicit-constructor): families reckon with it as with any time.
  Estimate(double us, std::optional<TiledProblem> tiled = std::nullopt) : us(us), tiled(tiled) {}
  operator double() const { return us; }
  // NOLINTEND(google-explicit-constructor)

  double us;
  std::optional<TiledProblem> tiled;
};
Estimate estimate_us(const Task& task, const Target& target, const TileWork& work);
Estimate estimate_us(const Group& group, const Target& target, const TileWork& work);

/// With the constants that were fitted to that method's timings, or else with those that all others share.
double fitted_us(std::string_view family, std::string_view method, const TiledProblem& problem, const Target& target);

}  // namespace tenon
