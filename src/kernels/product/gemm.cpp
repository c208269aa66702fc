#include "kernels/product/gemm.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/packing.h"
#include "kernels/codegen/window.h"
#include "kernels/product/merged_groups.h"
#include "kernels/task/families.h"

namespace tenon {
namespace {

// Biases are padded this far past the last column, which covers the overhang of any tile.
constexpr int kBiasOverhang = 256;

std::optional<DType> operand_type(const Op& op, std::span<const View> inputs, const Target& target) {
  if (!std::holds_alternative<Conv>(op) && !std::holds_alternative<MatMul>(op)) return std::nullopt;
  // A scaled product. Before Ada, float16 stands in for float8, every value of which it holds.
  if (inputs.size() == 4) return is_float(inputs[0].dtype) && target.capability < 89 ? DType::kF16 : inputs[0].dtype;
  const Multiply multiply = multiply_of(op);
  if (multiply == Multiply::kExact || (multiply != Multiply::kF16 && target.capability < 80)) return std::nullopt;
  if (computed_type(inputs[0].dtype) != DType::kF32) return std::nullopt;
  return multiply == Multiply::kF16 ? DType::kF16 : multiply == Multiply::kBF16 ? DType::kBF16 : DType::kF32;
}

bool has_aligned_groups(const Op& op, std::span<const View> inputs, DType operand) {
  const auto* conv = std::get_if<Conv>(&op);
  return !conv || conv->groups == 1 || inputs[1].shape[1].is_multiple_of(16 / size_of(operand));
}

bool has_tiled_shape(const Op& op, std::span<const View> inputs, DType operand) {
  if (product(inputs[0].shape).max() == 0 || product(inputs[1].shape).max() == 0) return false;
  const auto* conv = std::get_if<Conv>(&op);
  return !conv || (inputs[1].is_packable() && !conv->window.empty() &&
                   (has_aligned_groups(op, inputs, operand) || merged_group_width(*conv, inputs, operand)));
}

/// With fewer terms or columns, most of a tile would be padding, and the operands' forms would cost copies.
bool fills_exact_tiles(const Op& op, const Shape& b) {
  constexpr int64_t kFewestTerms = 16, kFewestColumns = 8;
  const auto* conv = std::get_if<Conv>(&op);
  const Dim terms = conv ? product(std::span(b).subspan(1)) : b[b.size() - 2];
  return terms.max() >= kFewestTerms && (conv ? b[0].max() / conv->groups : b.back().max()) >= kFewestColumns;
}

}  // namespace

Multiply multiply_of(const Op& op) {
  if (const auto* conv = std::get_if<Conv>(&op)) return conv->multiply;
  if (const auto* matmul = std::get_if<MatMul>(&op)) return matmul->multiply;
  if (const auto* sparse = std::get_if<SparseConv>(&op)) return sparse->multiply;
  return Multiply::kExact;
}

std::optional<DType> tensor_core_type(const Op& op, std::span<const View> inputs, const Target& target) {
  const std::optional<DType> type = operand_type(op, inputs, target);
  return type && target.kernels != KernelSet::kGeneric && has_tiled_shape(op, inputs, *type) ? type : std::nullopt;
}

std::optional<DType> tiled_operand_type(const Op& op, std::span<const View> inputs, const Target& target) {
  if (operand_type(op, inputs, target)) return tensor_core_type(op, inputs, target);
  const bool serves = (std::holds_alternative<Conv>(op) || std::holds_alternative<MatMul>(op)) &&
                      target.kernels != KernelSet::kGeneric && computed_type(inputs[0].dtype) == DType::kF32 &&
                      has_tiled_shape(op, inputs, DType::kF32) && fills_exact_tiles(op, inputs[1].shape);
  return serves ? std::optional(DType::kF32) : std::nullopt;
}

View over_batches(View operand, const Shape& output_shape) {
  for (int axis = 0; axis < operand.rank() - 2; ++axis) {
    if (is_one(operand.shape[axis])) operand.strides[axis] = 0;
    operand.shape[axis] = output_shape[axis];
  }
  return operand;
}

Gemm::Gemm(const Task& task, DType operand)
    : task(task),
      conv(std::get_if<Conv>(&task.op)),
      operand(operand),
      constant_b(task.inputs[1].is_packable()),
      column_axis(conv ? 1 : task.output.rank() - 1) {
  const Shape& shape = task.output.shape;
  const Shape& b_shape = task.inputs[1].shape;
  if (conv) {
    row_axes = pixel_axes(task.output.rank());
    batches = conv->groups;
    columns = floor_div(shape[1], batches);
    depth = b_shape[1];
    taps = tap_count(conv->window);
  } else {
    // With one B for all, the batch is just more rows.
    row_axes = axis_range(0, column_axis);
    if (!is_one(size_along(b_shape, axis_range(0, column_axis - 1))) || runs_of(a(), row_axes).size() > 1) {
      batch_axes = axis_range(0, column_axis - 1);
      row_axes = {column_axis - 1};
    }
    batches = size_along(shape, batch_axes);
    columns = shape.back();
    depth = task.inputs[0].shape.back();
  }
  rows = size_along(shape, row_axes);
}

std::optional<Gemm> Gemm::of(const Task& task, const Target& target) {
  const std::optional<DType> operand = tiled_operand_type(task.op, task.inputs, target);
  if (!operand || product(task.output.shape).max() == 0 || !has_aligned_groups(task.op, task.inputs, *operand))
    return std::nullopt;
  Gemm gemm(task, *operand);
  gemm.exact = !tensor_core_type(task.op, task.inputs, target);
  if (!has_form(task.inputs[0], {0, *operand, gemm.column_axis})) return std::nullopt;
  if (gemm.constant_b) return gemm;
  if (!has_form(task.inputs[1], operand_forms(task.op, task.inputs, target).back())) return std::nullopt;
  gemm.turned_b = !has_aligned_lines(task.inputs[1], gemm.column_axis - 1, 16);
  return gemm;
}

View Gemm::a() const { return conv ? task.inputs[0] : over_batches(task.inputs[0], task.output.shape); }

bool Gemm::is_pointwise() const {
  return !conv || std::ranges::all_of(conv->window, [](const WindowAxis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.pad_before == Dim(0) && axis.pad_after == Dim(0);
  });
}

View Gemm::columns_by_depth() const {
  const View& given = task.inputs[1];
  if (!conv) return transposed(given, with_innermost(axis_range(0, given.rank()), given.rank() - 2));
  View w = transposed(given, channels_last(given.rank()));
  w.strides.insert(w.strides.begin(), columns * w.strides[0]);
  w.shape[0] = columns;
  w.shape.insert(w.shape.begin(), batches);
  return w;
}

View Gemm::b(KernelWriter& writer, int64_t depth_multiple, int64_t column_multiple, int run) const {
  const View source = columns_by_depth();
  if (!constant_b) return over_batches(source, task.output.shape);

  const int column = conv ? 1 : source.rank() - 2;
  Shape padded = source.shape;
  padded[column] = round_up(padded[column].constant(), column_multiple);
  padded.back() = round_up(padded.back().constant(), depth_multiple);
  const Shape strides = row_major_strides(padded);
  const DType dtype = weight_type();
  const bool rounds = dtype == DType::kF32 && !exact;
  const auto make = [=] {
    Tensor packed = pack(source, dtype, typical(strides), product(padded).constant());
    if (rounds) round_to_tf32(packed);
    return shuffle_rows(packed, strides[column].constant(), run);
  };
  Shape shape(padded.begin(), padded.begin() + column + 1);
  shape.push_back(strides[column]);
  const View packed =
      writer.packed({format("{} run {}", to_string(padded), run), make}, dtype, shape, row_major_strides(shape));
  return conv ? packed : over_batches(packed, task.output.shape);
}

Dim Gemm::chunks() const { return ceil_div(depth, Dim(16 / size_of(operand))) * taps; }

void Gemm::write_row_copies(KernelWriter& writer, int row_bytes) const {
  writer.constant("kRowBytes", row_bytes);
  writer.constant("kWholeSteps",
                  depth.is_multiple_of(16 / size_of(operand)) && chunks().is_multiple_of(row_bytes / 16));
  writer.size_method("depth", depth);
  writer.size_method("steps", ceil_div(chunks(), Dim(row_bytes / 16)));
  if (conv)
    write_window(writer, conv->window, a(), task.output.shape, depth);
  else
    write_single_tap(writer, offset_code(writer, a(), {{"batch", batch_axes}, {"row", row_axes}}));
  writer.method("const Operand* a()", format("return {};", writer.pointer(a())));
}

int Gemm::direct_run(int fragment_columns) const {
  return std::max(2, lanes_within(fragment_columns / 4, 16 / size_of(task.output.dtype)));
}

int Gemm::lanes(int run) const { return lanes_within(columns, std::min(run, 16 / size_of(task.output.dtype))); }

void Gemm::write_output(KernelWriter& writer, int tile_columns, bool ragged_rows, int run,
                        std::optional<int> staged) const {
  const bool grouped = conv && conv->groups > 1;
  const std::string column = grouped ? format("(at.batch * {} + at.column)", writer.size(columns)) : "at.column";
  EpilogueForm form = {{{"at.batch", batch_axes}, {"at.row", row_axes}, {column, {column_axis}}}, lanes(run), staged};
  if (staged) form.staged_type = format("Packed<{}, kLanes>", type_name(task.sides[*staged].dtype));
  write_epilogue(writer, task, form);
  writer.type("Operand", operand);
  writer.constant("kConstantB", constant_b);
  writer.constant("kTileColumns", tile_columns);
  writer.constant("kRun", run);
  writer.constant("kRaggedRows", ragged_rows);
  writer.constant("kRaggedColumns", !columns.is_multiple_of(tile_columns));
  writer.size_method("rows", rows);
  writer.size_method("columns", columns);
  writer.constant("kBias", task.inputs.size() > 2);
  writer.constant("kScaled", task.is_scaled_product());
  if (task.inputs.size() <= 2) return;

  const int64_t groups = grouped ? conv->groups : 1, per_group = task.inputs[2].shape[0].constant() / groups;
  const std::vector<View> terms(task.inputs.begin() + 2, task.inputs.end());
  const int64_t step = std::ssize(terms), pitch = step * round_up(per_group, 4);
  const int64_t count = groups * pitch + step * kBiasOverhang;
  const auto make = [=] {
    Tensor packed(DType::kF32, {count});
    for (int64_t term = 0; term < step; ++term) {
      const Tensor one = pack(*reshaped(terms[term], {groups, per_group}), DType::kF32, {pitch, step}, count);
      for (int64_t i = 0; i < count; i += step) packed.elements<float>()[i + term] = one.elements<float>()[i];
    }
    return packed;
  };
  const std::string pointer = writer.pointer(writer.packed({"padded bias", make}, DType::kF32, {count}, {1}));
  writer.method("const float* bias(Index batch)", format("return {} + batch * {};", pointer, grouped ? pitch : 0));
}

void Gemm::write_plain_bias(KernelWriter& writer, int64_t count) const {
  const auto make = [inputs = task.inputs, count] {
    return inputs.size() > 2 ? pack(inputs[2], DType::kF32, {1}, count) : Tensor(DType::kF32, {count});
  };
  writer.method("const float* bias()",
                format("return {};", writer.pointer(writer.packed({"bias", make}, DType::kF32, {count}, {1}))));
}

Dim Gemm::write_tiles(KernelWriter& writer, int tile_rows, int tile_columns, bool paired) const {
  const int together = paired ? 2 : 1;
  const Shape counts = {batches, ceil_div(rows, Dim(together * tile_rows)), ceil_div(columns, Dim(tile_columns)),
                        together};
  const auto along = [&](int axis) { return coordinate_code(writer, counts, {{"index", {0, 1, 2, 3}}}, axis); };
  writer.constant("kTileRows", tile_rows);
  writer.size_method("tiles", product(counts));
  writer.direction();
  writer.method(
      "At tile(Index index)",
      format("index = in_order(index, tiles()); return {{{}, ({} * {} + {}) * kTileRows, {} * kTileColumns}};",
             along(0), along(1), together, along(3), along(2)));
  return product(counts);
}

int Gemm::side_registers(int outputs) const {
  int bytes = 0;
  for (const int side : elementwise_sides(task))
    bytes += outputs * std::max(size_of(task.output.dtype) == 1 ? 1 : 2, size_of(task.sides[side].dtype));
  return bytes / 4;
}

double Gemm::typical_tiles(int tile_rows, int tile_columns) const {
  return static_cast<double>(batches.typical() * ceil_div(rows.typical(), int64_t{tile_rows}) *
                             ceil_div(columns.typical(), int64_t{tile_columns}));
}

double estimate_us(const Task& task, const Target& target, const TileWork& work) {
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
  return kLaunchUs + std::hypot(own_us, 0.8 * traffic_us(task, target));
}

}  // namespace tenon
