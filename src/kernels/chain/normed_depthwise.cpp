#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/chain/inner_norm.h"
#include "kernels/codegen/window.h"
#include "kernels/product/depthwise.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr DepthwiseTile kNormedTiles[] = {{4, 2, 2}, {4, 2, 1}, {2, 4, 2}, {2, 2, 2},
                                          {2, 2, 1}, {1, 4, 4}, {1, 4, 2}, {1, 2, 2}};

Launch generate_normed_depthwise(const Group& group, const DepthwiseTile& tile, const AxisGroups& groups) {
  const Task &first = group.tasks[0], &norm = group.tasks[1];
  const int channels = static_cast<int>(first.output.shape[1].constant());
  KernelWriter writer("normed_depthwise", group);
  write_depthwise(writer, first, tile);
  writer.member("Norm", [&] { write_inner_norm(writer, norm, {groups, lanes_within(channels / 32, 4)}); });
  Step step = step_over(depthwise_threads(first, tile), channels / tile.lanes);
  step.shared_bytes = tile.height * tile.width * channels * size_of(first.output.dtype);
  return writer.finish(std::move(step), 1);
}

}  // namespace

void add_normed_depthwise(const Group& group, const Target& target, Candidates& candidates) {
  constexpr int kMostThreads = 512, kOtherRegisters = 30, kNormInstructions = 150;
  const Task& task = group.tasks[0];
  if (!suits_depthwise(task, 1) || computed_type(task.output.dtype) != DType::kF32) return;
  const std::optional<AxisGroups> groups = norm_groups(group, pixel_axes(4), 1);
  if (!groups) return;
  const int64_t channels = task.output.shape[1].constant();
  for (const DepthwiseTile& tile : kNormedTiles) {
    const int64_t threads = channels / tile.lanes;
    if (!suits_depthwise(task, tile.lanes) || threads % 32 != 0 || threads == 0 || threads > kMostThreads) continue;
    // Each of a multiprocessor's four schedulers has a quarter of the registers, and issues for one warp at a time.
    const int64_t warps = threads / 32, most_registers = std::min<int64_t>(255, 512 / ceil_div(warps, int64_t{4}));
    if (depthwise_registers(task, tile) + kOtherRegisters > static_cast<double>(most_registers)) continue;
    const int64_t blocks = ceil_div(depthwise_threads(task, tile).typical() / threads, int64_t{target.multiprocessors});
    const double instructions = depthwise_instructions(task, tile) +
                                kNormInstructions * std::ceil(tile.height * tile.width / static_cast<double>(warps));
    const double cycles = instructions * (0.6 + 1.4 * static_cast<double>(ceil_div(blocks * warps, int64_t{4})));
    candidates.emplace_back(
        "normed_depthwise", tile.details(),
        kLaunchUs + std::hypot(0.8 * traffic_us(task, target), 0.75 * cycles / kCyclesPerUs),
        [&group, tile, groups = *groups] { return generate_normed_depthwise(group, tile, groups); });
  }
}

}  // namespace tenon
