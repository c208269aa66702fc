#include "kernels/chain/separable.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/window.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct SeparableTile {
  int warps_m, bands, warps_k;
  int parts = 0;   ///< In a slice.
  int slices = 0;  ///< That one block goes through.
  int width = 0;

  int height() const { return warps_m * bands; }
  int threads() const { return 32 * warps_m * warps_k; }
};

constexpr SeparableTile kSeparableTiles[] = {
    {4, 4, 1}, {7, 4, 1}, {4, 2, 1}, {7, 2, 1}, {2, 7, 1}, {4, 7, 1}, {4, 1, 1}, {7, 1, 1}, {2, 4, 2},
    {4, 2, 2}, {7, 1, 2}, {7, 2, 2}, {2, 2, 2}, {4, 2, 3}, {2, 4, 3}, {2, 2, 3}, {1, 7, 4}, {2, 4, 4},
    {1, 4, 4}, {2, 2, 4}, {2, 1, 4}, {1, 2, 4}, {1, 2, 6}, {1, 1, 6}, {2, 1, 6}, {1, 1, 12}};

bool is_half_or_byte(DType dtype) { return dtype == DType::kF16 || dtype == DType::kI8 || dtype == DType::kU8; }

/// Whether it multiplies float16, or is scaled and multiplies integers.
bool has_separable_operands(const Task& task) {
  const DType dtype = task.inputs[0].dtype;
  if (!task.scale) return dtype == DType::kF16 && multiply_of(task.op) == Multiply::kF16;
  return is_integer(dtype) && is_half_or_byte(dtype) && task.inputs[*task.scale].is_packable() && task.bias;
}

std::optional<Gemm> pointwise_product(const Task& task, const Target& target) {
  std::optional<Gemm> gemm = Gemm::of(task, target);
  const bool suits = gemm && has_separable_operands(task) && gemm->conv->groups == 1 && gemm->is_pointwise();
  return suits ? gemm : std::nullopt;
}

bool is_small_depthwise(const Task& task) {
  const Conv& conv = std::get<Conv>(task.op);
  const View& x = task.inputs[0];
  const auto is_small = [](const WindowAxis& axis) { return axis.size <= 5 && axis.dilation == 1; };
  return has_separable_operands(task) && is_compact(conv.window) && std::ranges::all_of(conv.window, is_small) &&
         conv.groups % kPartChannels == 0 && x.shape[1] == Dim(conv.groups) &&
         task.output.shape[1] == Dim(conv.groups) && task.inputs[1].is_packable() && has_form(x, {0, x.dtype, 1}) &&
         is_half_or_byte(task.output.dtype) && product(task.output.shape).max() > 0;
}

std::optional<SeparableChain> separable_chain(const Group& group, const Target& target) {
  const std::vector<Task>& tasks = group.tasks;
  for (size_t i = 1; i < tasks.size(); ++i)
    if (!is_same_place(tasks[i - 1].output, tasks[i].inputs[0])) return std::nullopt;
  const size_t middle = is_small_depthwise(tasks[1]) ? 1 : 0;
  if (!is_small_depthwise(tasks[middle]) || tasks.size() > middle + 2) return std::nullopt;
  const bool expands = middle == 1, projects = middle + 1 < tasks.size();
  SeparableChain chain = {expands ? pointwise_product(tasks.front(), target) : std::nullopt, &tasks[middle],
                          projects ? pointwise_product(tasks.back(), target) : std::nullopt};
  if (chain.expand.has_value() != expands || chain.project.has_value() != projects) return std::nullopt;
  if (expands && !chain.expand->depth.is_multiple_of(8 / size_of(chain.expand->operand))) return std::nullopt;
  return chain;
}

int halo_bands(const SeparableChain& chain, const SeparableTile& tile) {
  const Window& window = chain.window();
  const int64_t line = round_up(halo_length(window[1], tile.width), window[1].stride);
  return static_cast<int>(ceil_div(halo_length(window[0], tile.height()) * line, int64_t{16}));
}

int separable_shared_bytes(const SeparableChain& chain, const SeparableTile& tile) {
  const int slices = tile.parts * (std::min(tile.slices, 2) * 256 * chain.hidden_bytes() * halo_bands(chain, tile) +
                                   std::min(tile.slices, 3) * chain.part_bytes());
  return std::max(slices, (tile.warps_k - 1) * tile.height() * 16 * chain.columns() * 4);
}

int separable_registers(const SeparableChain& chain, const SeparableTile& tile) {
  const int inputs = (ceil_div(halo_bands(chain, tile), tile.warps_m) + 1) * chain.depth_steps() * 4;
  return 40 + inputs + tile.bands * (chain.columns() / 2 + 12) + static_cast<int>(tap_count(chain.window()));
}

int separable_residents(const SeparableChain& chain, const SeparableTile& tile, const Target& target) {
  const int by_memory = target.multiprocessor_shared_bytes / (separable_shared_bytes(chain, tile) + 1024);
  // Each of the four schedulers has a quarter of the registers.
  const int warps = 4 * (16384 / (32 * static_cast<int>(round_up(separable_registers(chain, tile), 8))));
  return std::min({by_memory, std::min(warps, 32) * 32 / tile.threads(), 8});
}

std::array<Dim, 3> separable_grid(const SeparableChain& chain, const SeparableTile& tile) {
  const Shape& shape = chain.depthwise->output.shape;
  return {shape[0] * ceil_div(shape[2], Dim(tile.height())) * ceil_div(shape[3], Dim(tile.width)),
          chain.parts() / (tile.parts * tile.slices), 1};
}

Launch generate_separable(const Group& group, const SeparableChain& chain, const SeparableTile& tile,
                          const Target& target) {
  const View& x = group.tasks.front().inputs[0];
  const EpilogueForm hidden = {{{"at.row", pixel_axes(4)}, {"at.column", {1}}}, chain.hidden_run()};
  const int shared_bytes = separable_shared_bytes(chain, tile);
  KernelWriter writer("separable", group);
  if (chain.expand) writer.member("Expand", [&] { write_epilogue(writer, chain.expand->task, hidden); });
  writer.member("Depthwise", [&] {
    write_epilogue(writer, *chain.depthwise, hidden);
    write_plane_window(writer, chain.window(), chain.depthwise->inputs[0].shape, chain.depthwise->output.shape);
  });
  if (const std::optional<Gemm>& project = chain.project)
    writer.member("Project",
                  [&] { project->write_output(writer, chain.columns(), true, project->direct_run(chain.columns())); });
  writer.type("Input", x.dtype);
  writer.type("Hidden", chain.depthwise->inputs[0].dtype);
  writer.constant("kDepth", chain.expand ? chain.expand->depth.constant() : 0);
  writer.constant("kDepthSteps", chain.depth_steps());
  writer.constant("kColumns", chain.columns());
  writer.constant("kTileHeight", tile.height());
  writer.constant("kTileWidth", tile.width);
  writer.constant("kBands", tile.bands);
  writer.constant("kWarpsK", tile.warps_k);
  writer.constant("kParts", tile.parts);
  writer.constant("kSlices", tile.slices);
  writer.constant("kSharedBytes", shared_bytes);
  writer.direction();
  // A launch may outlive its group, to which the chain refers.
  const auto make = [group, target] { return pack_separable_weights(separable_chain(group, target).value()); };
  const View weights = writer.packed({"parts", make}, DType::kU8, {chain.parts() * chain.part_bytes()}, {1});
  writer.method("const u8* weights()", format("return {};", writer.pointer(weights)));
  writer.method("const Input* x(Index image, Index y, Index x)",
                format("return {} + (image * {} + y * {} + x * {});", writer.pointer(x), writer.size(x.strides[0]),
                       writer.size(x.strides[2]), writer.size(x.strides[3])));
  return writer.finish({.grid = separable_grid(chain, tile), .threads = tile.threads(), .shared_bytes = shared_bytes},
                       1);
}

double estimate_separable_us(const Group& group, const SeparableChain& chain, const SeparableTile& tile,
                             const Target& target) {
  const Window& window = chain.window();
  const double parts = tile.parts * tile.slices, halo = halo_bands(chain, tile);
  const double lines = static_cast<double>(halo_length(window[0], tile.bands) * window[1].size);
  const double taps = static_cast<double>(tap_count(window));
  const double size = chain.hidden_bytes();
  // Each of a thread's eight sums of integers is converted and scaled.
  const double scaling = 16 * ((chain.expand && chain.expand->task.scale ? halo : 0) + (size == 1 ? tile.height() : 0));
  // For one part. Shared memory moves 512 bytes in four cycles, and the four schedulers each issue one instruction.
  const double shared_cycles = 2 * size * halo + tile.warps_m * (2 * size * lines + 10 + chain.part_bytes() / 128.0);
  const double products = 2 * halo * chain.depth_steps() + tile.height() * (taps + chain.columns() / 8.0);
  const double issued = products + scaling + tile.height() * (taps + 24) + (chain.expand ? 36 : 16) * halo +
                        tile.warps_m * (lines + 2 * taps + 20);
  const double part_cycles = std::max({shared_cycles, products * 2048 / target.products_per_cycle, issued / 4});
  const std::array<Dim, 3> grid = separable_grid(chain, tile);
  const double input_bytes = 256 * halo * (chain.expand ? 2 * chain.depth_steps() : size * parts);
  return estimate_us(group, target,
                     {.blocks = static_cast<double>(grid[0].typical() * grid[1].typical()),
                      .resident = separable_residents(chain, tile, target),
                      .multiply_cycles = parts * part_cycles * (chain.expand ? 1.25 : 1.6),
                      .loaded_bytes = input_bytes + parts * chain.part_bytes(),
                      .bytes_in_flight = 32768,
                      .unhidden_cycles = 1200 + parts / tile.warps_k * (100 + issued / tile.warps_m)});
}

}  // namespace

void add_separable(const Group& group, const Target& target, Candidates& candidates) {
  const std::optional<SeparableChain> chain = separable_chain(group, target);
  if (!chain) return;
  // The halo of 14 pixels is a whole instruction's 16, and 14 divides the widths that follow from 224.
  const int64_t width = chain->depthwise->output.shape[3].typical();
  const int tile_width = ceil_div(width, int64_t{14}) == ceil_div(width, int64_t{16}) ? 14 : 16;
  for (SeparableTile tile : kSeparableTiles)
    for (const int parts_of_warp : {1, 2, 3})
      for (const int shares : {1, 2, 3, 4, 5, 6, 9, 10, 12, 15}) {
        tile.width = tile_width, tile.parts = tile.warps_k * parts_of_warp;
        if ((shares > 1 && chain->project) || chain->parts() % (tile.parts * shares) != 0) continue;
        tile.slices = chain->parts() / (tile.parts * shares);
        if (separable_shared_bytes(*chain, tile) > target.shared_bytes || separable_registers(*chain, tile) > 216 ||
            separable_residents(*chain, tile, target) == 0)
          continue;
        candidates.emplace_back(
            "separable",
            format("{}x{} warps {}x{} slices {}x{}", tile.height(), tile.width, tile.warps_m, tile.warps_k, tile.slices,
                   tile.parts * kPartChannels),
            estimate_separable_us(group, *chain, tile, target),
            [&group, chain = *chain, tile, &target] { return generate_separable(group, chain, tile, target); });
      }
  // On an H200 the quickest of MobileNetV2's chains was nearly always among these, and each more lengthens the build.
  constexpr size_t kMostOffered = 5;
  std::ranges::stable_sort(candidates, {}, &Candidate::estimated_us);
  candidates.erase(candidates.begin() + std::min(candidates.size(), kMostOffered), candidates.end());
}

}  // namespace tenon
