#include "kernels/product/gemm.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/codegen/packing.h"
#include "kernels/codegen/window.h"
#include "kernels/product/merged_groups.h"
#include "kernels/product/stem.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

// Biases are padded this far past the last column, which covers the overhang of any tile.
constexpr int kBiasOverhang = 256;

std::optional<DType> operand_type(const Task& task, const Target& target) {
  const DType given = task.inputs[0].dtype;
  // Float16 can stand in for float8, every value of which it holds.
  if (task.scale) return is_float(given) && !target.has_fp8 ? DType::kF16 : given;
  if (computed_type(given) != DType::kF32) return std::nullopt;
  const Multiply multiply = multiply_of(task.op);
  if (multiply == Multiply::kF16) return DType::kF16;
  if (multiply == Multiply::kBF16 && target.has_bf16) return DType::kBF16;
  if (multiply == Multiply::kTf32 && target.has_tf32) return DType::kF32;
  return std::nullopt;
}

bool has_aligned_groups(const Task& task, DType operand) {
  const auto* conv = std::get_if<Conv>(&task.op);
  return !conv || conv->groups == 1 || task.inputs[1].shape[1].is_multiple_of(16 / size_of(operand));
}

bool has_tiled_shape(const Task& task, DType operand) {
  const std::vector<View>& inputs = task.inputs;
  if (product(inputs[0].shape).max() == 0 || product(inputs[1].shape).max() == 0) return false;
  const auto* conv = std::get_if<Conv>(&task.op);
  return !conv || (inputs[1].is_packable() && !conv->window.empty() &&
                   (has_aligned_groups(task, operand) || merged_group_width(*conv, inputs, operand)));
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
  if (const auto* lidar = std::get_if<SparseConv>(&op)) return lidar->multiply;
  if (const auto* recur = std::get_if<Recur>(&op)) return recur->multiply;
  return Multiply::kExact;
}

std::optional<DType> tensor_core_type(const Task& task, const Target& target) {
  const std::optional<DType> type = operand_type(task, target);
  return type && target.kernels != KernelSet::kGeneric && has_tiled_shape(task, *type) ? type : std::nullopt;
}

std::optional<DType> tiled_operand_type(const Task& task, const Target& target) {
  if (operand_type(task, target)) return tensor_core_type(task, target);
  const bool serves = target.kernels != KernelSet::kGeneric && computed_type(task.inputs[0].dtype) == DType::kF32 &&
                      has_tiled_shape(task, DType::kF32) && fills_exact_tiles(task.op, task.inputs[1].shape);
  return serves ? std::optional(DType::kF32) : std::nullopt;
}

std::vector<OperandForm> gemm_forms(const Task& task, const Target& target) {
  const std::optional<DType> dtype = tiled_operand_type(task, target);
  if (!dtype || is_stem(task, target)) return {};
  if (std::holds_alternative<Conv>(task.op)) return {{0, *dtype, 1}};
  const View& b = task.inputs[1];
  const int columns = b.rank() - 1;
  std::vector<OperandForm> forms = {{0, *dtype, task.inputs[0].rank() - 1}};
  if (b.is_packable()) return forms;
  forms.push_back({1, *dtype, columns - 1});
  // wgmma can turn a 16-bit operand as it reads it, if a tensor map can describe it.
  if (target.has_wgmma && size_of(*dtype) == 2 && columns <= 4 && b.shape[columns - 1].min() > 0)
    forms.back().other_axis = columns;
  return forms;
}

View over_batches(View operand, const Shape& output_shape) {
  for (int axis = 0; axis < operand.rank() - 2; ++axis) {
    if (is_one(operand.shape[axis])) operand.strides[axis] = 0;
    operand.shape[axis] = output_shape[axis];
  }
  return operand;
}

void write_channel_floats(KernelWriter& writer, const std::string& name, const Task& task, std::optional<int> input,
                          int64_t count) {
  const auto make = [given = input ? std::optional(task.inputs[*input]) : std::nullopt, count] {
    return given ? pack(*given, DType::kF32, {1}, count) : Tensor(DType::kF32, {count});
  };
  const View packed = writer.packed({format("{} in {} floats", name, count), make}, DType::kF32, {count}, {1});
  writer.method(format("const float* {}()", name), format("return {};", writer.pointer(packed)));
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
    columns = b_shape.back();
    depth = task.inputs[0].shape.back();
  }
  rows = size_along(shape, row_axes);
}

std::optional<Gemm> Gemm::of(const Task& task, const Target& target) {
  const std::optional<DType> operand = tiled_operand_type(task, target);
  if (!operand || product(task.output.shape).max() == 0 || !has_aligned_groups(task, *operand)) return std::nullopt;
  Gemm gemm(task, *operand);
  if (!tensor_core_type(task, target)) {
    gemm.halved = multiply_of(task.op) != Multiply::kExact && gemm.constant_b;
    gemm.exact = !gemm.halved;
  }
  if (!has_form(task.inputs[0], {0, *operand, gemm.column_axis})) return std::nullopt;
  if (gemm.constant_b) return gemm;
  if (!has_form(task.inputs[1], gemm_forms(task, target).back())) return std::nullopt;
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

View Gemm::b(KernelWriter& writer, int64_t depth_multiple, int64_t column_multiple, int run,
             std::optional<int> output_run) const {
  const View source = columns_by_depth();
  if (!constant_b) return over_batches(source, task.output.shape);

  const int column = conv ? 1 : source.rank() - 2;
  Shape padded = source.shape;
  padded[column] = round_up(padded[column].constant(), column_multiple);
  padded.back() = round_up(padded.back().constant(), depth_multiple);
  const Shape strides = row_major_strides(padded);
  const DType dtype = weight_type();
  const bool rounds = dtype == DType::kF32 && !exact && !halved, halves = halved;
  const ColumnOrder order = column_order(output_run.value_or(run));
  const int64_t matrices = product(std::span(padded).first(column)).constant();
  const auto make = [=] {
    Tensor packed = pack(source, dtype, typical(strides), product(padded).constant());
    packed = interleave_partners(packed, matrices, strides[column].constant(), order);
    if (rounds) round_to_tf32(packed);
    if (halves) halve_rows(packed, strides[column].constant());
    return shuffle_rows(packed, strides[column].constant(), run);
  };
  Shape shape(padded.begin(), padded.begin() + column + 1);
  shape.push_back(strides[column]);
  const View packed = writer.packed({format("{} run {} piece {}", to_string(padded), run, order.piece), make}, dtype,
                                    shape, row_major_strides(shape));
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

void Gemm::write_column_copies(KernelWriter& writer, int run) const {
  const View packed = b(writer, 16 / size_of(operand), 1, 2, run);
  writer.method("const auto* b()", format("return {};", writer.pointer(packed)));
  writer.size_method("b_depth", packed.shape.back());
  const AxisGroups b_groups = {{"batch", axis_range(0, packed.rank() - 2)}, {"column", {packed.rank() - 2}}};
  writer.method("Index b_offset(Index batch, Index column)",
                format("return {};", offset_code(writer, packed, b_groups)));
}

bool Gemm::interleaves() const { return task.partners && (task.partners->merges || task.partners->distance > 1); }

int Gemm::most_lanes() const {
  const int in_vector = 16 / size_of(task.output.dtype);
  return interleaves() ? 2 * lanes_within(task.partners->distance, std::min(in_vector, 8)) : in_vector;
}

ColumnOrder Gemm::column_order(int run) const {
  return interleaves() ? ColumnOrder{columns.constant(), task.partners->distance, lanes(run) / 2} : ColumnOrder();
}

int Gemm::direct_run(int fragment_columns) const {
  return std::max(2, lanes_within(fragment_columns / 4, most_lanes()));
}

int Gemm::lanes(int run) const { return lanes_within(columns, std::min(run, most_lanes())); }

void Gemm::write_partner_epilogue(KernelWriter& writer, EpilogueForm form) const {
  if (interleaves()) form.lanes /= 2;
  writer.member("Epilogue", [&] { write_epilogue(writer, task, form); });
  writer.line(
      format("using Partners = PartnerColumns<Epilogue, {}, {}>;", task.partners->distance, task.partners->merges));
  writer.line("using Out = Epilogue::Out;");
  writer.line("using Sides = Partners::Sides;");
  writer.constant("kLanes", interleaves() ? 2 * form.lanes : form.lanes);
  writer.method("Sides load_sides(const At& at)", "return Partners::load_sides(epilogue(), at);");
  writer.method(
      "Partners::Finished finish(const At& at, const Sides& sides, const Vec<float, kLanes>& result, bool real = true)",
      "return Partners::finish(epilogue(), at, sides, result, real);");
  writer.method("void store(const At& at, const Partners::Finished& values)",
                "Partners::store(epilogue(), at, values);");
}

void Gemm::write_output(KernelWriter& writer, int tile_columns, bool ragged_rows, int run,
                        std::optional<int> staged) const {
  const bool grouped = conv && conv->groups > 1;
  const std::string column = grouped ? format("(at.batch * {} + at.column)", writer.size(columns)) : "at.column";
  EpilogueForm form = {{{"at.batch", batch_axes}, {"at.row", row_axes}, {column, {column_axis}}}, lanes(run), staged};
  if (staged) form.staged_type = format("Packed<{}, kLanes>", type_name(task.sides[*staged].dtype));
  if (task.partners)
    write_partner_epilogue(writer, form);
  else
    write_epilogue(writer, task, form);
  writer.type("Operand", operand);
  writer.constant("kConstantB", constant_b);
  writer.constant("kTileColumns", tile_columns);
  writer.constant("kRun", run);
  writer.constant("kRaggedRows", ragged_rows);
  writer.constant("kRaggedColumns", !columns.is_multiple_of(tile_columns));
  writer.size_method("rows", rows);
  writer.size_method("columns", columns);
  writer.constant("kBias", task.bias.has_value());
  writer.constant("kScaled", task.scale.has_value());
  if (!task.bias) return;

  std::vector<View> terms = {task.inputs[*task.bias]};
  if (task.scale) terms.push_back(task.inputs[*task.scale]);
  const int64_t groups = grouped ? conv->groups : 1, per_group = terms[0].shape[0].constant() / groups;
  const int64_t step = std::ssize(terms), pitch = step * round_up(per_group, 4);
  const int64_t count = groups * pitch + step * kBiasOverhang;
  const ColumnOrder order = column_order(run);
  const auto make = [=] {
    Tensor packed(DType::kF32, {count});
    for (int64_t term = 0; term < step; ++term) {
      const Tensor one = pack(*reshaped(terms[term], {groups, per_group}), DType::kF32, {pitch, step}, count);
      for (int64_t i = 0; i < count; i += step) packed.elements<float>()[i + term] = one.elements<float>()[i];
    }
    return interleave_partners(packed, 1, step, order);
  };
  const std::string key = format("padded bias for buffer {}, piece {}", task.output.buffer, order.piece);
  const std::string pointer = writer.pointer(writer.packed({key, make}, DType::kF32, {count}, {1}));
  writer.method("const float* bias(Index batch)", format("return {} + batch * {};", pointer, grouped ? pitch : 0));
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
  for (const TapeStep& step : to_tape(task.epilogue))
    if (period_of(step.expr) || is_upsampled_side(task, step.expr))
      bytes += outputs * size_of(task.sides[step.expr->index - 1].dtype);
  for (const int side : elementwise_sides(task))
    bytes += outputs * std::max(size_of(task.output.dtype) == 1 ? 1 : 2, size_of(task.sides[side].dtype));
  return bytes / 4;
}

double Gemm::typical_tiles(int tile_rows, int tile_columns) const {
  return static_cast<double>(batches.typical() * ceil_div(rows.typical(), int64_t{tile_rows}) *
                             ceil_div(columns.typical(), int64_t{tile_columns}));
}

}  // namespace tenon
