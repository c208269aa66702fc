#include "compiler/locality.h"

#include <algorithm>
#include <cmath>

namespace tenon {
namespace {

/// Between their fetch and their use, weights must outlast the traffic of a step or two.
constexpr double kMostBytesOfTwoSteps = 20e6;
/// A product of a few rows has nothing else in the cache to lose.
constexpr double kMostBytesOfTwoThinSteps = 28e6;

}  // namespace

void alternate_directions(std::span<const Launch> launches, Program& program) {
  std::vector<bool> backwards(launches.size());
  for (size_t i = 0; i < launches.size(); ++i) {
    int latest = -1;
    for (const TensorInfo& tensor : program.steps[i].info.tensors)
      if (!tensor.writers.empty()) latest = std::max(latest, tensor.writers.back());
    const std::optional<int>& argument = launches[i].hints.backwards;
    if (!argument || latest < 0 || backwards[latest]) continue;
    backwards[i] = true;
    program.steps[i].arguments[*argument] = Scalar{1};
  }
}

void look_ahead(std::span<const Launch> launches, std::span<const ByteRange> constants, Program& program) {
  std::optional<size_t> next;
  for (size_t i = launches.size(); i-- > 0;) {
    const std::optional<int>& argument = launches[i].hints.lookahead;
    if (!argument) continue;
    Step& step = program.steps[i];
    const auto weights = static_cast<double>(next ? constants[*next].size : 0);
    const double both = next ? step.info.bytes + program.steps[*next].info.bytes : HUGE_VAL;
    const bool only_streams = next && weights > 0.9 * program.steps[*next].info.bytes;
    if (both < (only_streams ? kMostBytesOfTwoThinSteps : kMostBytesOfTwoSteps)) {
      step.arguments[*argument] = Address{Address::Space::kConstants, 0, constants[*next].start};
      step.arguments[*argument + 1] = Scalar{constants[*next].size};
    }
    next = i;
  }
}

}  // namespace tenon
