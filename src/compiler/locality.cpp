#include "compiler/locality.h"

#include <algorithm>

namespace tenon {
namespace {

/// Between their fetch and their use, weights must outlast the traffic of a step or two.
constexpr double kMostBytesOfTwoSteps = 20e6;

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

void look_ahead(std::span<const Launch> launches, std::span<const int64_t> constant_starts, Program& program) {
  std::optional<size_t> next;
  for (size_t i = launches.size(); i-- > 0;) {
    const std::optional<int>& argument = launches[i].hints.lookahead;
    if (!argument) continue;
    Step& step = program.steps[i];
    if (next && step.info.bytes + program.steps[*next].info.bytes < kMostBytesOfTwoSteps) {
      step.arguments[*argument] = Address{Address::Space::kConstants, 0, constant_starts[*next]};
      step.arguments[*argument + 1] = Scalar{constant_starts[*next + 1] - constant_starts[*next]};
    }
    next = i;
  }
}

}  // namespace tenon
