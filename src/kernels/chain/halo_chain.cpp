#include "kernels/chain/halo_chain.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/codegen/window.h"
#include "kernels/product/halo.h"
#include "kernels/product/stem.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

// Beyond these, the layers are quicker apart, or their weights do not fit.
constexpr int kMostInputBytes = 192, kFewestInnerChannels = 8, kMostInnerChannels = 64;
constexpr int kMostSecondFilters = 128, kMostThirdFilters = 256, kMostBytesBeforePointwise = 64;

/// A map that makes a stem's input from one tensor and constants, as a cast or a normalisation does.
struct StemMap {
  const Task* task;
  int side;               ///< That tensor.
  std::vector<int> axes;  ///< The map's, in the stem's order.

  View source() const { return transposed(broadcast(task->sides[side], task->output.shape), axes); }
};

/// Nothing unless the group starts with such a one.
std::optional<StemMap> stem_map_of(const Group& group) {
  const Task& task = group.tasks.front();
  if (!std::holds_alternative<Map>(task.op)) return std::nullopt;
  const auto varies = [](const View& view) { return !view.constant; };
  const auto side = static_cast<int>(std::ranges::find_if(task.sides, varies) - task.sides.begin());
  if (std::ranges::count_if(task.sides, varies) != 1 || std::ranges::count(elementwise_sides(task), side) == 0)
    return std::nullopt;
  const std::optional<std::vector<int>> axes = axes_in_stem_order(task, group.tasks[1].inputs[0]);
  return axes ? std::optional(StemMap{&task, side, *axes}) : std::nullopt;
}

/// What the kernel loads for the first layer.
View chain_input(const Group& group) {
  const std::optional<StemMap> map = stem_map_of(group);
  return map ? map->source() : group.tasks.front().inputs[0];
}

bool has_one_tap(const HaloLayer& layer) { return tap_count(layer.window()) == 1; }

/// The convolution as the layer at `place` of a chain, if it can be that.
std::optional<HaloLayer> as_halo_layer(const Task& task, size_t place, const Target& target) {
  using enum HaloLayer::Kind;
  const Conv& conv = std::get<Conv>(task.op);
  const View& x = task.inputs[0];
  const Shape& shape = task.output.shape;
  if (!is_compact(conv.window) || !task.inputs[1].is_packable() || task.result != DType::kF32 ||
      x.dtype == DType::kF8E4M3 || product(shape).max() == 0 || !x.shape[1].is_constant() ||
      std::max(x.shape[1].max(), shape[1].max()) > kMostThirdFilters ||
      size_along(shape, pixel_axes(4)).max() > INT32_MAX / 4)
    return std::nullopt;
  HaloLayer layer = {&task, place == 2 ? kFromRegisters : kDense, x.dtype, static_cast<int>(x.shape[1].constant()),
                     static_cast<int>(shape[1].constant())};
  if (conv.groups > 1) {
    if (place != 1 || conv.groups != layer.channels || conv.groups != layer.filters) return std::nullopt;
    layer.kind = kDepthwise;
  } else if (place == 0 && is_stem(task, target)) {
    layer.kind = kStem, layer.operand = tensor_core_type(task, target).value();
  } else if (const std::optional<Gemm> gemm = Gemm::of(task, target);
             !gemm || gemm->exact || gemm->halved || (place == 2 && !gemm->is_pointwise())) {
    return std::nullopt;
  }
  layer.planar = place == 1;
  layer.side_bytes = Gemm(task, layer.operand).side_registers(4);
  return layer;
}

/// A stem loads two pixels at once where they are adjacent in memory, and both inside the image or both outside.
void widen_stem_loads(HaloLayer& stem, const HaloLayer& second, const View& x) {
  const Dim margin = second.window()[1].pad_before * stem.window()[1].stride + stem.window()[1].pad_before;
  if (!margin.is_constant() || stem.window()[1].dilation > 1 || stem.input_size > 4 || !x.shape[3].is_multiple_of(2) ||
      !has_aligned_lines(x, 3, 2 * size_of(x.dtype)))
    return;
  stem.span = 2, stem.shift = static_cast<int>(margin.constant() & 1);
}

/// Whether the layer could make pixels from nothing but padding, while the one before it makes none.
bool may_lack_input(const HaloLayer& layer) {
  return std::ranges::any_of(std::array{0, 1}, [&](int axis) {
    const WindowAxis& along = layer.window()[axis];
    return layer.task->inputs[0].shape[axis + 2].min() == 0 &&
           (along.pad_before + along.pad_after).max() >= halo_length(along, 1);
  });
}

/// None unless the kernel can do the group.
std::vector<HaloLayer> halo_layers(const Group& group, const Target& target) {
  std::vector<HaloLayer> layers;
  const bool is_mapped = std::holds_alternative<Map>(group.tasks.front().op);
  if (is_mapped && (!is_stem(group.tasks[1], target) || !stem_map_of(group))) return {};
  for (const Task& task : std::span(group.tasks).subspan(is_mapped ? 1 : 0)) {
    const std::optional<HaloLayer> layer = as_halo_layer(task, layers.size(), target);
    if (!layer) return {};
    if (!layers.empty() && (!is_same_place(layers.back().task->output, task.inputs[0]) || may_lack_input(*layer) ||
                            layer->channels < kFewestInnerChannels || layer->channels > kMostInnerChannels))
      return {};
    layers.push_back(*layer);
  }
  HaloLayer& first = layers[0];
  const HaloLayer& second = layers[1];
  const int input_bytes = first.channels * size_of(first.operand);
  if (input_bytes > kMostInputBytes || second.filters > kMostSecondFilters) return {};
  // Other families have 1x1s with what comes before them, and with a depthwise layer after them.
  if (has_one_tap(second) && (has_one_tap(first) || layers.size() == 3 || input_bytes > kMostBytesBeforePointwise))
    return {};
  if (has_one_tap(first) && second.kind == HaloLayer::Kind::kDepthwise) return {};
  // The third takes whole registers.
  if (layers.size() == 3 && second.filters * size_of(layers[2].operand) % 4 != 0) return {};
  const View x = chain_input(group);
  first.input_size = size_of(x.dtype);
  if (first.kind == HaloLayer::Kind::kStem) widen_stem_loads(first, second, x);
  return layers;
}

void write_stem_input(KernelWriter& writer, const HaloLayer& stem, const View& x) {
  const std::string offset = offset_code(writer, x, {{"image", {0}}, {"channel", {1}}, {"y", {2}}, {"x", {3}}});
  writer.constant("kChannels", stem.channels);
  writer.constant("kSpan", stem.span);
  writer.constant("kShift", stem.shift);
  write_narrowing(writer, "narrowing_pixel", stem.operand, bounds_of(stem.task->inputs[0]));
  writer.line(format("using Span = Packed<{}, kSpan>;", type_name(x.dtype)));
  writer.line(format("using SpanBits = u{};", 8 * stem.span * stem.input_size));
  writer.method("SpanBits load_span(Index image, Index channel, Index y, Index x)",
                format("return *reinterpret_cast<const SpanBits*>({} + {});", writer.pointer(x), offset));
}

/// Its positions have four times the image plus the channel as their batch, y as their row and x as their column.
void write_stem_map(KernelWriter& writer, const StemMap& map, int span) {
  const AxisGroups groups = {{"(at.batch >> 2)", {map.axes[0]}},
                             {"(at.batch & 3)", {map.axes[1]}},
                             {"at.row", {map.axes[2]}},
                             {"at.column", {map.axes[3]}}};
  write_epilogue(writer, *map.task, {groups, span, map.side, "First::Span"});
}

void write_halo_layer(KernelWriter& writer, const TiledLayer& layer, const HaloChainLayout& layout, size_t place) {
  using enum HaloLayer::Kind;
  const Task& task = *layer.task;
  const Window& window = layer.window();
  write_epilogue(writer, task, {{{"at.row", pixel_axes(4)}, {"at.column", {1}}}, layer.lanes()});
  writer.type("Operand", layer.kind == kDepthwise ? DType::kF32 : layer.operand);
  writer.size_method("columns", layer.filters);
  writer.constant("kRaggedColumns", layer.filters != layer.padded_filters());
  writer.constant("kScaled", task.scale.has_value());
  writer.constant("kEarlySides", layer.has_early_sides());
  writer.constant("kRun", layer.run());
  writer.constant("kColumns", layer.columns());
  writer.constant("kSplits", layer.splits);
  writer.constant("kBands", layer.bands);
  writer.constant("kSteps", layer.steps());
  writer.constant("kTermsAt", layout.terms_at[place]);
  writer.constant("kWeightsAt", layout.weights_at[place]);
  if (layer.kind == kFromRegisters) return;

  write_plane_window(writer, window, task.inputs[0].shape, task.output.shape);
  writer.constant("kStem", layer.kind == kStem);
  writer.constant("kDepthwise", layer.kind == kDepthwise);
  writer.constant("kHeld", layer.held);
  writer.constant("kDilationY", window[0].dilation);
  writer.constant("kDilationX", window[1].dilation);
  writer.constant("kTileHeight", layer.height);
  writer.constant("kTileWidth", layer.width);
  writer.constant("kHaloHeight", layer.halo_height());
  writer.constant("kHaloWidth", layer.halo_width());
  writer.constant("kPixelBytes", layer.pixel_bytes());
  writer.constant("kLineBytes", layer.line_bytes());
  writer.constant("kChunkBytes", layout.chunk_bytes[place]);
  writer.constant("kHaloAt", layout.halo_at[place]);
  if (layer.kind == kDepthwise) writer.type("In", layer.operand);
}

void write_chain_input(KernelWriter& writer, const HaloLayer& first, const View& x) {
  if (first.kind == HaloLayer::Kind::kStem)
    write_stem_input(writer, first, x);
  else
    write_halo_input(writer, x, 32 * first.steps() / first.window()[1].size);
}

/// What the order of the packed weights follows from.
std::string splits_of(const HaloChain& chain) {
  return join(chain.layers, "+",
              [](const TiledLayer& layer) { return format("{}{}", layer.splits, layer.held ? "held" : ""); });
}

Launch generate_halo_chain(const Group& group, const HaloChain& chain) {
  constexpr std::string_view kNames[] = {"First", "Second", "Third"};
  const HaloChainLayout layout(chain);
  const Shape& shape = group.tasks.back().output.shape;
  KernelWriter writer("halo_chain", group);
  for (size_t i = 0; i < chain.layers.size(); ++i)
    writer.member(kNames[i], [&] {
      write_halo_layer(writer, chain.layers[i], layout, i);
      if (i == 0) write_chain_input(writer, chain.layers[i], chain_input(group));
    });
  const std::optional<StemMap> map = stem_map_of(group);
  if (map) writer.member("Before", [&] { write_stem_map(writer, *map, chain.layers[0].span); });
  writer.constant("kMapped", map.has_value());
  writer.constant("kProjects", chain.layers.size() == 3);
  writer.constant("kStagedBytes", layout.staged_bytes);
  writer.size_method("images", shape[0]);
  writer.direction();
  // A launch may outlive its group, to which the chain refers.
  const auto make = [group, chain] {
    HaloChain own = chain;
    const Task* task = &group.tasks[group.tasks.size() - own.layers.size()];
    for (TiledLayer& layer : own.layers) layer.task = task++;
    return pack_halo_chain(own);
  };
  const View weights = writer.packed({"chain of " + splits_of(chain), make}, DType::kU8, {layout.packed_bytes}, {1});
  writer.method("const u8* weights()", format("return {};", writer.pointer(weights)));
  const LayerTiling& tile = chain.layers[1];
  const Dim tiles = shape[0] * ceil_div(shape[2], Dim(tile.height)) * ceil_div(shape[3], Dim(tile.width));
  return writer.finish(
      {.grid = {tiles, 1, 1}, .threads = 32 * chain.warps, .shared_bytes = chain.shared_bytes, .persistent = true},
      chain.resident);
}

}  // namespace

void add_halo_chain(const Group& group, const Target& target, Candidates& candidates) {
  const std::vector<HaloLayer> layers = halo_layers(group, target);
  if (layers.empty()) return;
  for (const HaloChain& chain : tile_halo_chain(layers, group, target)) {
    const LayerTiling &first = chain.layers[0], &second = chain.layers[1];
    candidates.emplace_back("halos",
                            format("{}x{} warps {} bands {}+{} splits {}", second.height, second.width, chain.warps,
                                   first.bands, second.bands, splits_of(chain)),
                            chain.estimated_us, [&group, chain] { return generate_halo_chain(group, chain); });
  }
}

}  // namespace tenon
