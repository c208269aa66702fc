#include "kernels/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/epilogue.h"
#include "kernels/codegen/window.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct AttentionTile {
  int warps, bands, keys, slots;

  int queries() const { return 16 * warps * bands; }
};

constexpr AttentionTile kAttentionTiles[] = {{4, 2, 64, 2}, {4, 1, 64, 2},  {8, 1, 64, 3},  {7, 1, 64, 3},
                                             {7, 2, 64, 3}, {8, 2, 64, 3},  {4, 2, 32, 3},  {4, 1, 64, 5},
                                             {2, 1, 64, 5}, {4, 1, 128, 2}, {2, 1, 128, 3}, {4, 1, 32, 2}};

AxisGroups by_head(const std::string& head, const std::string& row, const std::string& column) {
  return {{head, {0, 1}}, {row, {2}}, {column, {3}}};
}

void write_element_loader(KernelWriter& writer, std::string_view name, const View& view, int lanes,
                          const std::string& head = "head") {
  const LoadCode load = load_code(writer, view, by_head(head, "row", "column"), lanes);
  writer.method(format("{} {}(Index head, Index row, Index column)", load.type, name),
                format("return {};", load.value));
}

/// What both kernels need: the epilogue, the scale, the mask and the count of keys.
void write_attention(KernelWriter& writer, const Task& task, int lanes, int mask_lanes) {
  const Attention& attention = std::get<Attention>(task.op);
  Shape scores = task.output.shape;
  scores[3] = task.inputs[1].shape[2];
  write_epilogue(writer, task, {by_head("at.batch", "at.row", "at.column"), lanes});
  writer.line(format("static DEVICE Result scale() {{ return {}; }}", literal(task.result, attention.scale, 0)));
  writer.constant("kZeroMaskedRows", attention.zero_masked_rows);
  writer.constant("kMask", task.mask.has_value());
  writer.constant("kLogSums", task.gives_log_sums);
  writer.size_method("keys", scores[3]);
  writer.size_method("columns", task.inputs[2].shape[3]);
  if (task.mask) write_element_loader(writer, "load_mask", broadcast(task.inputs[*task.mask], scores), mask_lanes);
}

Launch generate_generic_attention(const Task& task) {
  const Shape& shape = task.output.shape;
  const int lanes = lanes_within(shape[3], 8);
  KernelWriter writer("attention", task);
  write_attention(writer, task, lanes, 1);
  writer.size_method("depth", task.inputs[0].shape[3]);
  write_element_loader(writer, "load_q", task.inputs[0], 1);
  write_element_loader(writer, "load_k", task.inputs[1], 1, head_of_input(task, 1));
  write_element_loader(writer, "load_v", task.inputs[2], lanes, head_of_input(task, 2));
  return writer.finish(write_thread_positions(writer, shape[0] * shape[1], shape[2], shape[3], lanes, false));
}

int64_t line_bytes(const View& view) { return 2 * round_up(view.shape[3].constant(), 16) + 16; }

int attention_shared_bytes(const Task& task, const AttentionTile& tile) {
  return static_cast<int>((tile.queries() + tile.slots * tile.keys) * line_bytes(task.inputs[0]) +
                          tile.slots * tile.keys * line_bytes(task.inputs[2]));
}

Launch generate_attention_mma(const Task& task, const AttentionTile& tile) {
  const Shape shape = shape_without_log_sums(task);
  KernelWriter writer("attention_mma", task);
  write_flash_attention(writer, task, tile.keys);
  writer.direction();
  writer.constant("kSlots", tile.slots);
  writer.constant("kBands", tile.bands);
  writer.constant("kSharedBytes", attention_shared_bytes(task, tile));
  for (int i = 0; i < 3; ++i) {
    const View& view = task.inputs[i];
    writer.method(
        format("const Operand* {}(Index head)", "qkv"[i]),
        format("return {} + {};", writer.pointer(view), offset_code(writer, view, {{head_of_input(task, i), {0, 1}}})));
    writer.size_method(format("{}_stride", "qkv"[i]), is_one(view.shape[2]) ? 0 : view.strides[2]);
  }
  // Left to itself, ptxas spills for the sake of more resident blocks.
  return writer.finish({.grid = {shape[0] * shape[1] * ceil_div(shape[2], Dim(tile.queries())), 1, 1},
                        .threads = 32 * tile.warps,
                        .shared_bytes = attention_shared_bytes(task, tile)},
                       1);
}

}  // namespace

Shape shape_without_log_sums(const Task& task) {
  Shape shape = task.output.shape;
  if (task.gives_log_sums) shape[3] = shape[3] - kLogSumColumns;
  return shape;
}

std::string head_of_input(const Task& task, int input) {
  const Dim &own = task.inputs[input].shape[1], &all = task.output.shape[1];
  return own == all ? "head" : format("Index(Unsigned(head) / {})", all.constant() / own.constant());
}

void write_flash_attention(KernelWriter& writer, const Task& task, int tile_keys) {
  const int mask_lanes = lanes_within(task.inputs[1].shape[2], 2);
  write_attention(writer, task, 4, mask_lanes);
  writer.type("Operand", task.inputs[0].dtype);
  writer.constant("kMaskLanes", mask_lanes);
  writer.constant("kKeys", tile_keys);
  writer.constant("kDepth", task.inputs[0].shape[3].constant());
  writer.constant("kColumns", task.inputs[2].shape[3].constant());
  const Shape& shape = task.output.shape;
  writer.size_method("queries", shape[2]);
  writer.constant("kSpans", task.spans.has_value());
  if (task.spans)
    write_element_loader(writer, "load_span", broadcast(task.inputs[*task.spans], {shape[0], shape[1], shape[2], 3}),
                         1);
}

std::vector<OperandForm> attention_forms(const Task& task, const Target& target) {
  const Attention& attention = std::get<Attention>(task.op);
  const std::vector<View>& inputs = task.inputs;
  const bool supported =
      attention.multiply == Multiply::kF16 || (attention.multiply == Multiply::kBF16 && target.has_bf16);
  const auto is_short_line = [](const Dim& length) {
    return length.is_constant() && length.is_multiple_of(8) && length.min() > 0 && length.max() <= 128;
  };
  if (!supported || target.kernels == KernelSet::kGeneric || !(attention.scale > 0) || inputs[1].shape[2].min() == 0 ||
      !is_short_line(inputs[0].shape[3]) || !is_short_line(inputs[2].shape[3]))
    return {};
  const DType dtype = attention.multiply == Multiply::kF16 ? DType::kF16 : DType::kBF16;
  return {{0, dtype, 3}, {1, dtype, 3}, {2, dtype, 3}};
}

bool suits_flash_attention(const Task& task, const Target& target) {
  const std::vector<OperandForm> forms = attention_forms(task, target);
  return !forms.empty() &&
         std::ranges::all_of(forms, [&](const OperandForm& form) { return has_form(task.inputs[form.input], form); });
}

void add_attention(const Task& task, const Target& target, Candidates& candidates) {
  const double products = describe(task).flops / 2;
  candidates.push_back(generic_candidate(kLaunchUs + 20 + products / (target.multiprocessors * kCyclesPerUs),
                                         [&task] { return generate_generic_attention(task); }));
}

void add_attention_mma(const Task& task, const Target& target, Candidates& candidates) {
  if (!suits_flash_attention(task, target)) return;
  const std::vector<int64_t> shape = typical(shape_without_log_sums(task));
  const int64_t depth = round_up(task.inputs[0].shape[3].constant(), 16), columns = round_up(shape[3], 16);
  const Dim& key_count = task.inputs[1].shape[2];
  const double keys = static_cast<double>(round_up(key_count.typical(), 16));
  for (AttentionTile tile : kAttentionTiles) {
    tile.slots =
        static_cast<int>(std::clamp<int64_t>(ceil_div(key_count.max(), int64_t{tile.keys}) + 1, 2, tile.slots));
    const int64_t registers = tile.bands * (depth / 4 + columns / 2 + tile.keys / 2) + (task.mask ? tile.keys / 4 : 0);
    const std::string details = format("{}x{} warps {} stages {}", tile.queries(), tile.keys, tile.warps, tile.slots);
    if (registers > 176 || attention_shared_bytes(task, tile) > target.shared_bytes) continue;
    const double scores = keys * tile.queries(), line = static_cast<double>(depth + columns);
    const TileWork work = {
        .blocks = static_cast<double>(shape[0] * shape[1] * ceil_div(shape[2], int64_t{tile.queries()})),
        .resident = static_cast<int>(std::max<int64_t>(1, 2048 / (tile.warps * (registers + 64)))),
        .multiply_cycles = scores * (line / target.products_per_cycle + 0.08 / tile.bands),
        .loaded_bytes = 2 * keys * line,
        .bytes_in_flight = 2 * line * tile.keys * (tile.slots - 1),
        .unhidden_cycles = 1000 + keys * 8 * tile.bands};
    candidates.emplace_back("flash", details, estimate_us(task, target, work),
                            [&task, tile] { return generate_attention_mma(task, tile); });
  }
}

}  // namespace tenon
