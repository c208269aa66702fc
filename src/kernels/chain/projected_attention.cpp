#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "kernels/attention/attention.h"
#include "kernels/codegen/tma_ring.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int kProjectedRows = 128;

/// Where a product's input and columns lie, in the terms of the attention that reads its output.
struct Projection {
  MatrixView tokens;  ///< [sequence, token, depth]
  /// For queries, keys and values: the first head's first column, and the columns from one head to the next.
  std::array<int64_t, 3> first_column = {};
  std::array<int64_t, 3> head_stride = {};
  int head_size = 0;
  int keys = 0;  ///< The rows that a sequence is padded to.
};

/// The elements from one row to the next, if all rows are that far apart.
std::optional<int64_t> row_pitch(const View& view) {
  const std::vector<Run> runs = runs_of(view, axis_range(0, view.rank() - 1));
  if (runs.size() != 1 || !runs[0].stride.is_constant() || runs[0].stride.constant() <= 0) return std::nullopt;
  return runs[0].stride.constant();
}

bool only_rounds(const Expr& epilogue, DType dtype) {
  if (epilogue->kind == Expr::Kind::kCast && epilogue->cast_to == dtype)
    return only_rounds(epilogue->operands[0], dtype);
  return epilogue->kind == Expr::Kind::kInput && epilogue->index == 0;
}

bool is_plain_projection(const Gemm& gemm, const Task& attention) {
  const Task& task = gemm.task;
  return gemm.constant_b && is_one(gemm.batches) && !task.scale && gemm.operand == attention.inputs[0].dtype &&
         task.output.dtype == gemm.operand && only_rounds(task.epilogue, gemm.operand) &&
         task.output.strides.back() == Dim(1);
}

std::optional<Projection> projection_of(const Group& group, const Gemm& gemm) {
  const Task& task = group.tasks[1];
  const View &whole = gemm.task.output, &queries = task.inputs[0];
  const Shape& shape = queries.shape;
  const std::optional<int64_t> pitch = row_pitch(whole), input_pitch = row_pitch(gemm.a());
  if (!pitch || !input_pitch || !shape[1].is_constant() || shape[2].max() > kProjectedRows) return std::nullopt;
  Projection projection = {.tokens = {gemm.a(), {0}, {1}, 2},
                           .head_size = static_cast<int>(shape[3].constant()),
                           .keys = shape[2].max() > 64 ? 128 : 64};
  if (projection.head_size != 32 && projection.head_size != 64) return std::nullopt;
  if (task.mask && group.is_inner(task.inputs[*task.mask])) return std::nullopt;

  const auto stride_of = [](const View& view, int axis) {
    return is_one(view.shape[axis]) ? Dim(0) : view.strides[axis];
  };
  for (int i = 0; i < 3; ++i) {
    const View& part = task.inputs[i];
    const Dim first = part.offset - whole.offset, between = stride_of(part, 1);
    if (!group.is_inner(part) || part.shape != shape || !first.is_constant() || !between.is_constant() ||
        first.min() < 0 || between.min() < 0 ||
        (first + between * (shape[1] - 1) + shape[3]).constant() > gemm.columns.constant())
      return std::nullopt;
    for (const int axis : {0, 2})
      if (stride_of(part, axis) != stride_of(queries, axis) || !stride_of(part, axis).is_multiple_of(*pitch))
        return std::nullopt;
    projection.first_column[i] = first.constant(), projection.head_stride[i] = between.constant();
  }
  const auto in_input = [&](int axis) { return floor_div(stride_of(queries, axis), Dim(*pitch)) * *input_pitch; };
  projection.tokens.view.shape = {shape[0], shape[2], gemm.depth};
  projection.tokens.view.strides = {in_input(0), in_input(2), 1};
  return is_mappable(projection.tokens) ? std::optional(projection) : std::nullopt;
}

Shape tile_counts(const Task& task, const Projection& projection) {
  return {ceil_div(task.output.shape[0], Dim(kProjectedRows / projection.keys)), task.output.shape[1]};
}

void write_projection(KernelWriter& writer, const Gemm& gemm, const Projection& projection, const Shape& counts) {
  write_epilogue(writer, gemm.task, {{{"at.row", gemm.row_axes}, {"at.column", {gemm.column_axis}}}, 2});
  writer.type("Operand", gemm.operand);
  writer.constant("kTileRows", kProjectedRows);
  writer.constant("kConstantB", true);
  writer.constant("kTurnedB", false);
  writer.size_method("tiles", product(counts));
  writer.direction();
  writer.method(
      "At tile(Index index)",
      "index = in_order(index, tiles()); return {index / kHeads * (kTileRows / kSequenceRows), 0, index % kHeads};");

  const auto column = [&](int i) {
    return format("{} + head * {}", projection.first_column[i], projection.head_stride[i]);
  };
  writer.line(
      format("static DEVICE Index column(int part, Index head) {{ return part == 0 ? {} : part == 1 ? {} : {}; }}",
             column(0), column(1), column(2)));

  const View weights = gemm.b(writer, 64, 1, 2);
  const MatrixView b = {weights, {}, {weights.rank() - 2}, weights.rank() - 1};
  const std::string b_map = writer.tensor_map(weights, tiled_map(b, projection.head_size, 128));
  writer.method("void load_b(u32 to, u32 barrier, const At& tile, u32 block)",
                format("for (int i = 0; i < 3; ++i) load_box(to + i * kHeadSize * 128, {}, barrier, {});", b_map,
                       tiled_coordinates(writer, b, "0", "column(i, tile.column)", "block * 64")));

  const MatrixView& a = projection.tokens;
  const std::string a_map = writer.tensor_map(a.view, tiled_map(a, projection.keys, 128));
  writer.method("Coordinates<1> a_origin(const At& tile)", "return {{int(tile.batch)}};");
  writer.method("void load_a(u32 to, u32 barrier, Coordinates<1> first, u32 block)",
                format("for (int i = 0; i < kTileRows / kSequenceRows; ++i) load_box(to + i * kSequenceRows * 128, {}, "
                       "barrier, {});",
                       a_map, tiled_coordinates(writer, a, "(first.at[0] + i)", "0", "block * 64")));
  write_prefetch(writer, {b_map, a_map});
  write_channel_floats(writer, "bias", gemm.task, gemm.task.bias, gemm.columns.constant());
}

Launch generate_projected_attention(const Group& group, const Gemm& gemm, const Projection& projection,
                                    const Blocking& blocking, const RingForm& ring) {
  const Task& task = group.tasks[1];
  const Shape counts = tile_counts(task, projection);
  KernelWriter writer("projected_attention", group);
  writer.constant("kHeads", counts[1].constant());
  writer.constant("kHeadSize", projection.head_size);
  writer.constant("kSequenceRows", projection.keys);
  int threads = 0;
  writer.member("Projection", [&] {
    threads = write_ring(writer, blocking, ring);
    write_projection(writer, gemm, projection, counts);
  });
  writer.member("Attention", [&] {
    write_flash_attention(writer, {{task}}, projection.keys, projection.head_size);
    writer.size_method("sequences", task.output.shape[0]);
  });
  return writer.finish(
      {.grid = {product(counts), 1, 1}, .threads = threads, .shared_bytes = ring.shared_bytes, .persistent = true}, 1);
}

}  // namespace

void add_projected_attention(const Group& group, const Target& target, Candidates& candidates) {
  const Task& task = group.tasks[1];
  if (!target.has_wgmma || !target.has_tma || task.gives_log_sums || size_of(task.inputs[0].dtype) != 2 ||
      !suits_flash_attention({{task}}, target))
    return;
  const std::optional<Gemm> gemm = Gemm::of(group.tasks[0], target);
  if (!gemm || !is_plain_projection(*gemm, task)) return;
  const std::optional<Projection> projection = projection_of(group, *gemm);
  if (!projection) return;

  const int64_t steps = ceil_div(gemm->depth.constant(), int64_t{64});
  const Blocking blocking = {.elements = 64, .per_tap = steps, .steps = steps};
  const int columns = 3 * projection->head_size, slot_bytes = (kProjectedRows + columns) * 128;
  const auto tiles = static_cast<double>(product(tile_counts(task, *projection)).typical());
  for (const bool takes_turns : {false, true}) {
    const int beside_ring = (takes_turns ? 4 : 2) * kProjectedRows * 128 + kBarrierBytes;
    const int slots = std::min((target.shared_bytes - beside_ring) / slot_bytes, 6);
    if (slots < 2 || (takes_turns && tiles <= target.multiprocessors)) continue;
    const RingForm ring = {.consumers = 2,
                           .hands_over = true,
                           .slots = slots,
                           .b_bytes = columns * 128,
                           .shared_bytes = beside_ring + slots * slot_bytes,
                           .takes_turns = takes_turns};
    const TileWork work = {.blocks = tiles,
                           .multiply_cycles = 4.0 * static_cast<double>(steps * columns) + 8 * projection->keys,
                           .loaded_bytes = static_cast<double>(steps * slot_bytes),
                           .bytes_in_flight = (slots - 1.4) * slot_bytes,
                           .unhidden_cycles = (takes_turns ? 2 : 1) * (1000 + 14.0 * projection->keys),
                           .takes_turns = takes_turns};
    candidates.emplace_back(
        "projected", format("{}x{} stages {}{}", kProjectedRows, columns, slots, takes_turns ? " turns" : ""),
        estimate_us(group, target, work), [&group, gemm = *gemm, projection = *projection, blocking, ring] {
          return generate_projected_attention(group, gemm, projection, blocking, ring);
        });
  }
}

}  // namespace tenon
