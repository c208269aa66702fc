// Chooses a halo chain's tiles, by a count of the work that each gives to the parts of a multiprocessor.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "kernels/chain/halo_chain.h"
#include "kernels/codegen/window.h"
#include "kernels/gpus/cost_model.h"
#include "kernels/gpus/spreading.h"

namespace tenon {
namespace {

constexpr int kChainTileHeights[] = {2, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20};
/// Even, as a stem's wide loads need.
constexpr int kChainTileWidths[] = {4, 8, 10, 14, 16, 20, 28, 32};
constexpr int kMostBands = 8, kMostWarpColumns = 64, kMostHeldRegisters = 144;
/// For positions, addresses and the epilogue's values.
constexpr int kOtherRegisters = 40;

/// Cycles of one multiprocessor.
struct PipeCycles {
  double memory = 0;  ///< Shared memory and the L1 cache.
  double tensor = 0;
  double special = 0;  ///< Exponentials and reciprocals.
  double issue = 0;
  double alone = 0;  ///< From start to end, with no other block to fill the gaps.

  /// Products and exponentials overlap other instructions only in part.
  double busiest() const { return std::max({0.85 * memory, special, 0.6 * issue + 0.65 * tensor + 0.35 * special}); }
  /// For each of so many blocks that run side by side.
  double among(double blocks) const { return busiest() + std::max(0.0, 1.05 * alone - busiest()) / blocks; }
  PipeCycles operator+(const PipeCycles& other) const {
    return {memory + other.memory, tensor + other.tensor, special + other.special, issue + other.issue,
            alone + other.alone};
  }
};

/// The instructions for one value.
struct EpilogueCost {
  double all = 1.5;
  double special = 0;

  explicit EpilogueCost(const Task& task) {
    if (task.scale) all += 2;
    if (size_of(task.output.dtype) == 1) special += 1;
    for (const TapeStep& step : to_tape(task.epilogue)) {
      if (step.expr->operands.empty()) continue;
      all += step.expr->kind == Expr::Kind::kFetch ? 3 : is_float(step.expr.type()) ? 1 : 0.25;
      if (step.expr->kind != Expr::Kind::kApply) continue;
      if (step.expr->op == ScalarOp::kSigmoid || step.expr->op == ScalarOp::kTanh) all += 3, special += 2;
      if (step.expr->op == ScalarOp::kErf || step.expr->op == ScalarOp::kExp) all += 5, special += 1;
    }
  }
};

/// One way for the warps to share a layer, and the 1x1 after it if it is the second.
struct LayerChoice {
  LayerTiling tiling;
  PipeCycles cycles;
  int registers = 0;  ///< While it is at work.
  int held_registers = 0;
  int kept_registers = 0;  ///< All the time: the held weights, and positions that are the same in every tile.
  double score = 0;
};

class ChainTiler {
 public:
  ChainTiler(const std::vector<HaloLayer>& layers, const Group& group, const Target& target)
      : layers_(layers),
        target_(target),
        shape_(typical(group.tasks.back().output.shape)),
        traffic_us_(describe(group).bytes / target.bytes_per_us) {
    for (const HaloLayer& layer : layers) epilogues_.emplace_back(*layer.task);
  }

  /// Adds the best for each limit on registers, with and without each layer's weights in them.
  void add_tile(int height, int width, int warps, std::vector<HaloChain>& chains) const {
    const TiledLayer second = {layers_[1], {height, width}};
    const TiledLayer first = {layers_[0], {second.halo_height(), second.halo_width()}};
    const std::optional<int> input_registers = registers_for_input(first, warps);
    if (!input_registers) return;
    const double together = std::min(tiles_in_turn(second), std::max(1.0, 12.0 / warps));
    const std::array choices = {choices_for(0, first, warps, together), choices_for(1, second, warps, together)};
    for (int held = 0; held < 4; ++held) {
      std::array<const LayerChoice*, 2> last = {};
      for (const int limit : {80, 96, 128, 168, 240}) {
        std::array<const LayerChoice*, 2> best = {};
        int registers = 0;
        for (const LayerChoice& one : choices[0][held % 2])
          for (const LayerChoice& two : choices[1][held / 2]) {
            const int needed = kOtherRegisters + *input_registers + one.kept_registers + two.kept_registers +
                               std::max(one.registers, two.registers);
            if (needed > limit) continue;
            if (!best[0] || one.score + two.score < best[0]->score + best[1]->score)
              best = {&one, &two}, registers = needed;
            break;
          }
        if (best == last) continue;
        last = best;
        if (std::optional<HaloChain> chain = chain_of(*best[0], *best[1], warps, registers))
          chains.push_back(std::move(*chain));
      }
    }
  }

 private:
  using Kind = HaloLayer::Kind;

  /// That the busiest multiprocessor makes.
  double tiles_in_turn(const LayerTiling& tile) const {
    const int64_t tiles = shape_[0] * ceil_div(shape_[2], tile.height) * ceil_div(shape_[3], tile.width);
    return std::max(1.0, static_cast<double>(ceil_div(tiles, target_.multiprocessors)));
  }

  /// Nothing if a stem's halo is too large to wait in registers.
  static std::optional<int> registers_for_input(const TiledLayer& first, int warps) {
    if (first.kind != Kind::kStem) return 0;
    const int lines = 32 * warps / parts_in(first.shift + first.halo_width(), first.span);
    if (lines == 0) return std::nullopt;
    const int words = parts_in(first.span * first.input_size, 4);
    const int registers = parts_in(first.halo_height(), lines) * first.channels * words;
    return registers <= 64 ? std::optional(registers) : std::nullopt;
  }

  TiledLayer third_after(const LayerTiling& second) const {
    const int filters = layers_[2].padded_filters();
    return {layers_[2], {second.height, second.width, second.bands, filters / (filters % 32 == 0 ? 32 : 16)}};
  }

  /// For `count` times one warp's channels of one strip.
  PipeCycles cycles_of(size_t place, const TiledLayer& layer, int count, int per_scheduler, int rounds) const {
    const WindowAxis &down = layer.window()[0], &across = layer.window()[1];
    const double columns = layer.columns(), values = layer.bands * columns / 2, steps = layer.steps();
    const auto lines = static_cast<double>(halo_length(down, layer.bands)), rows = static_cast<double>(down.size);
    double memory = 0, products = 0, issued = 0, depth = 0;
    if (layer.kind == Kind::kDepthwise) {
      const auto width = static_cast<double>(across.size);
      memory = width * columns / 8 * (lines * size_of(layer.operand) + rows);
      issued = width * (rows * values + lines * columns * (size_of(layer.operand) == 1 ? 1.1 : 0.6));
    } else {
      const bool conflicts = layer.width % std::gcd(layer.bands * down.stride, int64_t{8}) != 0;
      const double left = layer.kind == Kind::kFromRegisters ? 0 : lines * steps;
      const double right = layer.held ? 0 : steps * rows * columns / 16;
      memory = 4 * (left * (conflicts ? 1 + std::min(1.0, 7.0 / layer.width) : 1) + right);
      products = steps * rows * values / 4;
      issued = left * (layer.operand == DType::kF32 ? 5 : layer.kind == Kind::kStem ? 3 : 1) + right + products;
      depth = 24 * steps * rows;
    }
    const bool stays = place == 1 && layers_.size() == 3;
    const double moved =
        values / 2 * ((stays ? 0 : (place == 0 ? 0.6 : 1) * size_of(layer.task->output.dtype)) + layer.side_bytes);
    const double finishing = values * epilogues_[place].all + 16 * layer.bands + 60;
    PipeCycles cycles = {count * (memory + moved), per_scheduler * products * 8192 / target_.products_per_cycle,
                         per_scheduler * 8 * values * epilogues_[place].special, per_scheduler * (issued + finishing)};
    cycles.alone = std::max({count * memory, cycles.tensor, per_scheduler * issued, rounds * depth}) +
                   std::max(cycles.special, (per_scheduler + 0.8 * rounds) * finishing) +
                   rounds * (layer.has_early_sides() ? 100 : 400 * layer.bands);
    return cycles;
  }

  static int registers_of(const TiledLayer& layer) {
    const int sums = layer.bands * layer.columns() / 2, rows = static_cast<int>(layer.window()[0].size);
    const int weights = layer.held ? 0 : rows * (layer.kind == Kind::kDepthwise ? layer.run() : layer.columns() / 4);
    const int sides = layer.side_bytes * (layer.has_early_sides() ? sums : layer.columns() / 2) / 4;
    return sums + weights + sides + 2 * layer.bands;
  }

  /// Those whose weights are in shared memory, and those that hold them. The quickest are first.
  std::array<std::vector<LayerChoice>, 2> choices_for(size_t place, TiledLayer layer, int warps,
                                                      double together) const {
    const bool projects = place == 1 && layers_.size() == 3;
    std::array<std::vector<LayerChoice>, 2> choices;
    for (layer.splits = 1; layer.splits <= (projects ? 1 : warps); ++layer.splits) {
      if (warps % layer.splits != 0 || layer.padded_filters() % (16 * layer.splits) != 0 ||
          layer.columns() > kMostWarpColumns)
        continue;
      const int weight_registers = layer.weight_bytes() / layer.splits / 128;
      for (layer.bands = 1; layer.bands <= std::min(kMostBands, layer.height); ++layer.bands)
        for (const bool held : {false, true}) {
          if (held && (layer.kind == Kind::kDepthwise || weight_registers > kMostHeldRegisters)) continue;
          layer.held = held;
          const int count = parts_in(parts_in(layer.height, layer.bands) * layer.width, 16) * layer.splits;
          const int per_scheduler = parts_in(count, 4), rounds = parts_in(count, warps);
          LayerChoice choice = {layer, cycles_of(place, layer, count, per_scheduler, rounds), registers_of(layer),
                                held ? weight_registers : 0};
          if (projects) {
            const TiledLayer third = third_after(layer);
            const int n = third.splits;
            choice.cycles = choice.cycles + cycles_of(2, third, n * count, n * per_scheduler, n * rounds);
            choice.registers = std::max(choice.registers, 4 * layer.bands * third.steps() + registers_of(third));
          }
          choice.kept_registers = choice.held_registers + (rounds == 1 ? 10 : 0);
          choice.score = choice.cycles.among(together);
          choices[held].push_back(choice);
        }
    }
    for (std::vector<LayerChoice>& some : choices) std::ranges::stable_sort(some, {}, &LayerChoice::score);
    return choices;
  }

  std::optional<HaloChain> chain_of(const LayerChoice& one, const LayerChoice& two, int warps, int registers) const {
    HaloChain chain = {{{layers_[0], one.tiling}, {layers_[1], two.tiling}}, warps};
    if (layers_.size() == 3) chain.layers.push_back(third_after(two.tiling));
    const HaloChainLayout layout(chain);
    // Each of the four schedulers has a quarter of the registers.
    const int by_registers = std::min(16384 / (32 * parts_in(registers, 8) * 8), 6) / parts_in(warps, 4);
    chain.resident = std::min(by_registers, target_.multiprocessor_shared_bytes / (layout.shared_bytes + 1024));
    if (layout.shared_bytes > target_.shared_bytes || chain.resident == 0) return std::nullopt;

    const TiledLayer& first = chain.layers[0];
    const double pixels = first.halo_height() * first.halo_width();
    const double input_bytes = pixels * first.channels * first.input_size;
    const double loads = first.kind == Kind::kStem ? pixels * first.channels / first.span / 32 : input_bytes / 512;
    const double fetch_issue = loads * (first.kind == Kind::kStem ? 2.5 : 2) + 15 * warps;
    const PipeCycles tile =
        one.cycles + two.cycles +
        PipeCycles{.memory = input_bytes / 48, .issue = fetch_issue, .alone = 100 + 2 * fetch_issue};
    const double in_turn = tiles_in_turn(two.tiling);
    const double together = std::min<double>(in_turn, chain.resident);
    chain.together = static_cast<int>(together);
    const double weight_bytes = layout.staged_bytes + 128.0 * warps * (one.held_registers + two.held_registers);
    const double cycles = together * (input_bytes / 30 + weight_bytes / 300) + in_turn * tile.among(together);
    // This is within about a tenth of an H200's times. But it competes with the estimates of the layers apart, which
    // for long ones of few channels are 0.6 to 1.0 of theirs.
    const double us = 0.75 + std::hypot(cycles / kCyclesPerUs, 0.8 * traffic_us_);
    chain.estimated_us = std::min(us, 1.6 + 0.8 * us);
    // On an H200, blocks that were not spread took up to 1.7 us longer.
    chain.shared_bytes = in_turn < chain.resident + 2
                             ? spreading_bytes(layout.shared_bytes, static_cast<int64_t>(in_turn), target_)
                             : layout.shared_bytes;
    return chain;
  }

  const std::vector<HaloLayer>& layers_;
  const Target& target_;
  std::vector<int64_t> shape_;
  double traffic_us_;
  std::vector<EpilogueCost> epilogues_;
};

}  // namespace

std::vector<HaloChain> tile_halo_chain(const std::vector<HaloLayer>& layers, const Group& group, const Target& target) {
  const ChainTiler tiler(layers, group, target);
  const bool has_thirds = layers[0].padded_filters() % 48 == 0 || layers[1].padded_filters() % 48 == 0;
  std::vector<HaloChain> chains;
  for (const int height : kChainTileHeights)
    for (const int width : kChainTileWidths)
      for (const int warps : {4, 6, 8, 16})
        if (height <= 2 * width && width <= 8 * height && (warps != 6 || has_thirds))
          tiler.add_tile(height, width, warps, chains);

  // The count is least sure of what warps and registers are worth, so those that are timed differ in them.
  // A 1x1 as the second layer has other families too.
  const size_t most = tap_count(layers[1].window()) == 1 ? 2 : 4;
  std::ranges::stable_sort(chains, {}, &HaloChain::estimated_us);
  std::vector<HaloChain> offered;
  for (HaloChain& chain : chains) {
    const auto is_alike = [&](const HaloChain& other) {
      return other.warps == chain.warps && other.together == chain.together;
    };
    if (offered.size() < most && std::ranges::none_of(offered, is_alike)) offered.push_back(std::move(chain));
  }
  return offered;
}

}  // namespace tenon
