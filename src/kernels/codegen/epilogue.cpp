#include "kernels/codegen/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "ir/expr_match.h"
#include "ir/quantization.h"
#include "ir/upsampling.h"
#include "kernels/codegen/approximations.h"
#include "kernels/codegen/ranges.h"
#include "kernels/product/gemm.h"

namespace tenon {
namespace {

std::string member_of_side(const EpilogueForm& form, int side) {
  return form.staged == side ? "staged" : format("side{}", side);
}

/// The table that a read repeats along the output's last axis, with that axis split into the repeats and the period.
std::optional<View> repeated_table(const Task& task, const Expr& read) {
  const std::optional<int64_t> period = period_of(read);
  Shape shape = task.output.shape;
  if (!period || read->operands.size() != shape.size() || !shape.back().is_multiple_of(*period)) return std::nullopt;
  View table = task.sides[read->index - 1];
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
    if (!is_one(table.shape[axis]) && table.shape[axis] != shape[axis]) return std::nullopt;
  if (table.shape.back() != *period) return std::nullopt;
  table.shape.insert(table.shape.end() - 1, 1), table.strides.insert(table.strides.end() - 1, 0);
  shape.back() = floor_div(shape.back(), *period);
  shape.emplace_back(*period);
  return broadcast(table, shape);
}

/// The side input that a read upsamples, with each axis split into its own elements and their repeats.
std::optional<View> upsampled_side(const Task& task, const Expr& read) {
  if (!is_upsampled_side(task, read)) return std::nullopt;
  const View& side = task.sides[read->index - 1];
  const std::vector<int64_t> repeats = repeats_of(read, side.shape, task.output.shape).value();
  View split = side;
  split.shape.clear(), split.strides.clear();
  for (int axis = 0; axis < side.rank(); ++axis) {
    split.shape.insert(split.shape.end(), {side.shape[axis], Dim(repeats[axis])});
    split.strides.insert(split.strides.end(), {side.strides[axis], Dim(0)});
  }
  return split;
}

AxisGroups with_split_axes(AxisGroups groups) {
  for (AxisGroup& group : groups)
    for (const int axis : std::exchange(group.axes, {})) group.axes.insert(group.axes.end(), {2 * axis, 2 * axis + 1});
  return groups;
}

/// What the epilogue computes before it rounds to its 8-bit output, if it ends so.
std::optional<Expr> before_rounding(const Task& task) {
  return task.epilogue->cast_to == task.output.dtype ? before_nearest(task.epilogue) : std::nullopt;
}

bool is_relu(const Expr& expr) { return is_apply(expr, ScalarOp::kMax) && is_literal(expr->operands[1], 0); }

/// The 6 of a ReLU6 that is stored in float16, or another number that float16 holds. It can cap the rounded pairs.
std::optional<double> ceiling_of(const Task& task) {
  const Expr& last = task.epilogue;
  if (task.output.dtype != DType::kF16 || !is_apply(last, ScalarOp::kMin) || !is_relu(last->operands[0]) ||
      !is_literal(last->operands[1]))
    return std::nullopt;
  const double ceiling = last->operands[1]->real;
  return ceiling > 0 && ceiling <= 128 && std::fmod(ceiling, 0.125) == 0 ? std::optional(ceiling) : std::nullopt;
}

/// The part of the epilogue that is computed lane by lane. Packing the lanes does the rest.
Expr before_packing(const Task& task) {
  return ceiling_of(task) ? task.epilogue->operands[0] : before_rounding(task).value_or(task.epilogue);
}

std::string packing_code(const Task& task) {
  if (const std::optional<double> ceiling = ceiling_of(task))
    return format("pack_at_most(values, {})", literal(DType::kF32, *ceiling, 0));
  return before_rounding(task) ? "pack_nearest<Out>(values)" : "Packed<Out, kLanes>::from(values)";
}

/// Whether the step could turn a tiny error into a jump.
bool jumps(const TapeStep& step) {
  const Expr::Data& expr = *step.expr;
  if (expr.operands.empty() || !is_float(expr.operands[0].type())) return false;
  return !is_float(expr.type) ||
         (expr.kind == Expr::Kind::kApply &&
          (expr.op == ScalarOp::kFloor || expr.op == ScalarOp::kCeil || expr.op == ScalarOp::kRound ||
           expr.op == ScalarOp::kRemainder || expr.op == ScalarOp::kModulo));
}

/// By step: whether a jump depends on it.
std::vector<bool> leads_to_jumps(const std::vector<TapeStep>& tape) {
  std::vector<bool> leads(tape.size());
  for (size_t i = tape.size(); i-- > 0;)
    for (const int operand : tape[i].operands) leads[operand] = leads[operand] || leads[i] || jumps(tape[i]);
  return leads;
}

bool is_rounded_coarsely(const Task& task, const EpilogueForm& form) {
  return form.is_rough || computed_type(task.output.dtype) != task.output.dtype || before_rounding(task);
}

bool touches_8_bits(const Task& task) {
  return task.scale || std::ranges::any_of(to_tape(task.epilogue), [](const TapeStep& step) {
           const Expr::Data& expr = *step.expr;
           return is_8_bit_number(expr.kind == Expr::Kind::kCast ? expr.cast_to : expr.type);
         });
}

/// Whether a literal beside 8-bit numbers could come from calibration. The others are an activation's or a rounding's,
/// and the compiler makes use of their values.
bool may_be_calibrated(const Expr::Data& expr) {
  constexpr double kFixed[] = {0, 1, -128, 127, 255};
  return expr.type == DType::kF32 && std::isfinite(expr.real) && std::ranges::count(kFixed, expr.real) == 0;
}

class TapeWriter {
 public:
  TapeWriter(KernelWriter& writer, const Task& task, const EpilogueForm& form)
      : writer_(writer), task_(task), form_(form), pointers_(task.sides.size()), has_scales_(touches_8_bits(task)) {}

  /// Statements that leave the result for `lane` in `values`, and for float16 what could overflow in `watched`.
  std::string statements() {
    const std::vector<TapeStep> tape = to_tape(before_packing(task_));
    ranges_ = ranges_of(task_, tape);
    approximates_ = is_rounded_coarsely(task_, form_) && !has_jumps(tape);
    // With no sum of products ahead of it, rounding to 8 bits can give the very steps that the CPU gives.
    exact_arithmetic_ = !approximates_ || (std::holds_alternative<Map>(task_.op) && before_rounding(task_));
    may_fuse_ = leads_to_jumps(tape);
    may_fuse_.flip();
    if (!is_rounded_coarsely(task_, form_) || before_rounding(task_)) may_fuse_.assign(tape.size(), false);
    std::string code;
    const bool hoists = std::ranges::any_of(
        tape, [&](const TapeStep& step) { return step.expr->kind == Expr::Kind::kFetch || is_scalar(*step.expr); });
    for (size_t i = 0; i < tape.size(); ++i) {
      varies_.push_back(!hoists || varies_by_lane(tape[i]));
      const std::string line = format("const {} v{} = {};\n", type_name(tape[i].expr.type()), i, value_of(tape, i));
      (varies_.back() ? code += "      " : before_lanes_ += "    ") += line;
    }
    if (task_.output.dtype == DType::kF16) {
      // The instruction that rounds can apply a ReLU for nothing, but only if nothing else reads that ReLU.
      const TapeStep& last = tape.back();
      code += format("      watched.at[lane] = v{};\n", is_relu(last.expr) ? last.operands[0] : std::ssize(tape) - 1);
    }
    return code + format("      values.at[lane] = v{};\n", tape.size() - 1);
  }

  /// Statements that come first. Left in the loop over the lanes, a fetch under a condition would become one load for
  /// each, behind a branch, with its position worked out again. A division of scalars would be repeated too.
  const std::string& before_lanes() const { return before_lanes_; }

 private:
  bool is_scalar(const Expr::Data& expr) const {
    return expr.kind == Expr::Kind::kInput && expr.index > 0 && is_one(product(task_.sides[expr.index - 1].shape));
  }

  bool is_side_of_bytes(const Expr::Data& expr) const {
    return expr.kind == Expr::Kind::kInput && expr.index > 0 && is_8_bit_number(expr.type) && !is_scalar(expr);
  }

  bool varies_by_lane(const TapeStep& step) const {
    const Expr::Data& expr = *step.expr;
    if (is_scalar(expr)) return false;
    if (expr.kind == Expr::Kind::kIndex) return lane_axis().value_or(expr.index) == expr.index;
    return expr.kind == Expr::Kind::kInput || (expr.kind == Expr::Kind::kFetch && expr.index == 0) ||
           std::ranges::any_of(step.operands, [&](int operand) -> bool { return varies_[operand]; });
  }

  std::string value_of(const std::vector<TapeStep>& tape, size_t place) {
    const TapeStep& step = tape[place];
    const Expr::Data& expr = *step.expr;
    if (expr.type == DType::kBool && ranges_[place]->greatest == 0) return "false";
    if (const std::optional<std::string> code = nearest_code(tape, step)) return *code;
    if (has_scales_ && expr.kind == Expr::Kind::kConstant && may_be_calibrated(expr))
      return writer_.number(static_cast<float>(expr.real));
    if (expr.kind == Expr::Kind::kCast && expr.cast_to == DType::kF32 && is_side_of_bytes(*expr.operands[0]))
      return format("float_of(sides.{}, lane)", member_of_side(form_, expr.operands[0]->index - 1));
    switch (expr.kind) {
      case Expr::Kind::kInput:
        return expr.index == 0
                   ? "result.at[lane]"
                   : format("sides.{}.get({})", member_of_side(form_, expr.index - 1), is_scalar(expr) ? "0" : "lane");
      case Expr::Kind::kFetch:
        if (expr.index == 0) return "partner.at[lane]";
        if (is_upsampled_side(task_, step.expr)) return format("sides.upsampled{}.get(lane)", expr.index - 1);
        return repeated_table(task_, step.expr) ? format("sides.table{}.get(lane)", expr.index - 1) : fetch(step);
      case Expr::Kind::kIndex: return index_along(expr.index);
      case Expr::Kind::kSize: return writer_.size(expr.size);
      case Expr::Kind::kApply: break;
      case Expr::Kind::kCast:
        if (expr.type == DType::kI64 && ranges_[place] && is_float(expr.operands[0].type()))
          return format("v{0} == v{0} ? i32(v{0}) : 0", step.operands[0]);
        [[fallthrough]];
      default: return arithmetic_code(tape, step, false);
    }
    if (expr.op == ScalarOp::kValidIndex || expr.op == ScalarOp::kReport)
      return format("{}.{}(v{}, real)", writer_.watch(), info_of(expr.op).function, join(step.operands, ", v"));
    if (expr.type == DType::kI64 && ranges_[place]) {
      const bool is_natural =
          ranges_[place]->least >= 0 && ranges_[step.operands[0]]->least >= 0 && ranges_[step.operands[1]]->least >= 0;
      return format("i32(scalar::{0}({1}(v{2}), {1}(v{3})))", info_of(expr.op).function, is_natural ? "u32" : "i32",
                    step.operands[0], step.operands[1]);
    }
    if (const std::optional<std::string> code = may_fuse_[place] ? added_tap(tape, step) : std::nullopt) return *code;
    // This is off by 1e-6, which is far less than tf32 has cost its operand.
    if (multiply_of(task_.op) == Multiply::kTf32 && !has_jumps(tape))
      if (const std::optional<std::string> code = gelu_approximation(tape, step)) return *code;
    if (exact_arithmetic_ && is_float(expr.type) && expr.op == ScalarOp::kMultiply)
      return format("rounded_product(v{})", join(step.operands, ", v"));
    return arithmetic_code(tape, step, expr.op == ScalarOp::kDivide ? !exact_arithmetic_ : approximates_);
  }

  /// The output axis along which the lanes lie, unless they may carry into another.
  std::optional<int> lane_axis() const {
    const Shape& shape = task_.output.shape;
    const std::vector<int>& axes = form_.groups.back().axes;
    const auto inner = std::ranges::find_if(axes.rbegin(), axes.rend(), [&](int one) { return !is_one(shape[one]); });
    return inner != axes.rend() && shape[*inner].is_multiple_of(form_.lanes) ? std::optional(*inner) : std::nullopt;
  }

  std::string index_along(int axis) {
    AxisGroups groups = form_.groups;
    // Without a carry, the compiler can share the other coordinates between the lanes.
    if (lane_axis())
      return coordinate_code(writer_, task_.output.shape, groups, axis) + (axis == lane_axis() ? " + lane" : "");
    groups.back().index = format("({} + lane)", groups.back().index);
    return coordinate_code(writer_, task_.output.shape, groups, axis);
  }

  /// Whether each lane fetches its own element of one aligned vector along `axis`, as in a gather of rows.
  bool follows_lanes(const View& view, int axis, const Expr& position) const {
    return form_.lanes > 1 && position->kind == Expr::Kind::kIndex && position->index == lane_axis() &&
           view.shape[axis] == task_.output.shape[position->index] &&
           has_aligned_lines(view, axis, std::min(16, form_.lanes * size_of(view.dtype)));
  }

  std::string clamped(int position, const Dim& size) {
    const std::optional<IntegerRange>& range = ranges_[position];
    if (range && range->least >= 0 && range->greatest < size.min()) return format("Index(v{})", position);
    return format("Index(lesser<{0}>(greater<{0}>(v{1}, 0), {2} - 1))", range ? "Index" : "i64", position,
                  writer_.size(size));
  }

  std::string fetch(const TapeStep& step) {
    const int side = step.expr->index - 1;
    const View& view = task_.sides[side];
    const Dim count = product(view.shape);
    if (count.max() == 0) return "0";
    if (pointers_[side].empty()) pointers_[side] = writer_.pointer(view);
    std::string offset = "0";
    bool packed = false, is_one_load = count.min() > 0;
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (!packed && follows_lanes(view, axis, step.expr->operands[axis])) {
        packed = true;
        offset += " + " + coordinate_code(writer_, task_.output.shape, form_.groups, *lane_axis());
      } else if (!is_one(view.shape[axis])) {
        is_one_load &= !varies_[step.operands[axis]];
        offset +=
            format(" + {} * {}", clamped(step.operands[axis], view.shape[axis]), writer_.size(view.strides[axis]));
      }
    }
    if (packed && is_one_load) {
      // Such as the terms for a zero point's padding.
      const bool is_table = task_.scale && view.constant && view.dtype == DType::kF32 && form_.lanes % 4 == 0;
      before_lanes_ += format("    const auto line{} = load_{}<kLanes>({} + ({}));\n", varies_.size() - 1,
                              is_table ? "constant" : "packed", pointers_[side], offset);
      return format("line{}.get(lane)", varies_.size() - 1);
    }
    const std::string value = packed ? format("load_packed<kLanes>({} + ({})).get(lane)", pointers_[side], offset)
                                     : format("widen({}[{}])", pointers_[side], offset);
    return count.min() > 0 ? value : format("{} > 0 ? {} : 0", writer_.size(count), value);
  }

  KernelWriter& writer_;
  const Task& task_;
  const EpilogueForm& form_;
  std::vector<std::string> pointers_;
  bool has_scales_;  ///< They are arguments, so that layers which differ only in them share a kernel and a trial.
  std::vector<std::optional<IntegerRange>> ranges_;
  std::vector<bool> varies_;    ///< By step, so far: whether it lies in the loop over the lanes.
  std::vector<bool> may_fuse_;  ///< By step: whether it may skip the rounding of a product.
  std::string before_lanes_;
  bool approximates_ = false;
  bool exact_arithmetic_ = false;  ///< Each product and quotient is rounded as the CPU rounds it.
};

struct SidesCode {
  std::string members, loads;
};

SidesCode sides_code(KernelWriter& writer, const Task& task, const EpilogueForm& form) {
  std::string members, loads;
  for (const int side : elementwise_sides(task)) {
    if (form.staged == side) {
      members += format(" {} staged;", form.staged_type);
      continue;
    }
    const LoadCode load = load_code(writer, broadcast(task.sides[side], task.output.shape), form.groups, form.lanes);
    members += format(" {} side{};", load.type, side);
    loads += format("    sides.side{} = {};\n", side, load.value);
  }
  for (const TapeStep& step : to_tape(task.epilogue)) {
    const std::optional<View> table = repeated_table(task, step.expr);
    if (!table) continue;
    AxisGroups groups = form.groups;
    for (AxisGroup& group : groups)
      if (const auto last = std::ranges::find(group.axes, task.output.rank() - 1); last != group.axes.end())
        group.axes.insert(last + 1, task.output.rank());
    const LoadCode load = load_code(writer, *table, groups, form.lanes);
    members += format(" {} table{};", load.type, step.expr->index - 1);
    loads += format("    sides.table{} = {};\n", step.expr->index - 1, load.value);
  }
  std::set<int> upsampled;
  for (const TapeStep& step : to_tape(task.epilogue)) {
    const std::optional<View> side = upsampled_side(task, step.expr);
    if (!side || !upsampled.insert(step.expr->index).second) continue;
    const LoadCode load = load_code(writer, *side, with_split_axes(form.groups), form.lanes);
    members += format(" {} upsampled{};", load.type, step.expr->index - 1);
    loads += format("    sides.upsampled{} = {};\n", step.expr->index - 1, load.value);
  }
  return {members, loads};
}

/// Statements that return the epilogue's results as `Out`. For float16 they call a method `narrowing`, which this adds.
std::string finishing_code(KernelWriter& writer, const Task& task, const EpilogueForm& form,
                           std::string_view narrowing) {
  const bool narrows = task.output.dtype == DType::kF16;
  if (narrows) write_narrowing(writer, narrowing, task.output.dtype, bounds_of(task));
  TapeWriter tape(writer, task, form);
  const std::string in_lanes = tape.statements();
  return format(
      "\n    Vec<{}, kLanes> values{};\n{}#pragma unroll\n"
      "    for (int lane = 0; lane < kLanes; ++lane) {{\n{}    }}\n{}"
      "    return {};\n ",
      before_rounding(task) ? "float" : "Computed<Out>", narrows ? ", watched" : "", tape.before_lanes(), in_lanes,
      narrows ? format("    {}(watched, real);\n", narrowing) : "", packing_code(task));
}

/// Adds store_second(at, first output, real). `finish` calls it, so it serves however a kernel stores the first.
void write_second_output(KernelWriter& writer, const SecondOutput& second, const EpilogueForm& first) {
  const EpilogueForm form = {first.groups, first.lanes, second.side};
  const SidesCode sides = sides_code(writer, second.map, form);
  const std::string value = finishing_code(writer, second.map, form, "narrowing_second");
  std::string stores;
  for (int axis = 0; axis < std::ssize(second.steps); ++axis)
    if (second.steps[axis] > 1)
      stores += format("    if (Unsigned({}) % {} != 0) return;\n",
                       coordinate_code(writer, second.map.output.shape, form.groups, axis), second.steps[axis]);
  for (const Dim& offset : second.offsets) {
    View place = second.map.output;
    place.offset = place.offset + offset;
    stores += format("    {}\n", store_code(writer, place, form.groups, form.lanes, "next"));
  }
  writer.method("void store_second(const At& at, const Packed<Out, kLanes>& made, bool real)",
                format("\n    struct {{{} }} sides = {{}};\n    sides.staged = made;\n{}"
                       "    const auto next = [&] {{\n    using Out = {};{} }}();\n    if (!real) return;\n{} ",
                       sides.members, sides.loads, type_name(second.map.output.dtype), value, stores));
}

std::string identity_of(Reduction reduction, DType type) {
  if (reduction == Reduction::kProduct) return literal(type, 1, 1);
  if (reduction != Reduction::kMin && reduction != Reduction::kMax) return literal(type, 0, 0);
  const bool highest = reduction == Reduction::kMin;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(type)) return literal(type, highest ? kInfinity : -kInfinity, 0);
  if (type == DType::kBool || is_unsigned(type)) return literal(type, 0, highest ? -1 : 0);
  const int64_t largest = INT64_MAX >> (64 - 8 * size_of(type));
  return literal(type, 0, highest ? largest : -largest - 1);
}

}  // namespace

bool has_jumps(std::span<const TapeStep> tape) { return std::ranges::any_of(tape, jumps); }

std::optional<std::string> nearest_code(std::span<const TapeStep> tape, const TapeStep& step) {
  const std::optional<Expr> unrounded = is_integer(step.expr.type()) ? before_nearest(step.expr) : std::nullopt;
  if (!unrounded) return std::nullopt;
  int source = step.operands[0];
  while (tape[source].expr->depth > (*unrounded)->depth) source = tape[source].operands[0];
  return format("nearest<{}>(v{})", type_name(step.expr.type()), source);
}

std::string arithmetic_code(std::span<const TapeStep> tape, const TapeStep& step, bool approximates) {
  const Expr::Data& expr = *step.expr;
  if (expr.kind == Expr::Kind::kConstant) return literal(expr.type, expr.real, expr.integer);
  if (expr.kind == Expr::Kind::kCast) return format("convert<{}>(v{})", type_name(expr.cast_to), step.operands[0]);
  if (expr.kind == Expr::Kind::kSelect)
    return format("v{} ? v{} : v{}", step.operands[0], step.operands[1], step.operands[2]);
  if (std::optional<std::string> code = approximates ? approximation(tape, step) : std::nullopt) return *code;
  return format("scalar::{}(v{})", info_of(expr.op).function, join(step.operands, ", v"));
}

std::vector<int> elementwise_sides(const Task& task) {
  std::vector<int> sides;
  for (const TapeStep& step : to_tape(task.epilogue))
    if (step.expr->kind == Expr::Kind::kInput && step.expr->index > 0) sides.push_back(step.expr->index - 1);
  std::ranges::sort(sides);
  sides.erase(std::unique(sides.begin(), sides.end()), sides.end());
  return sides;
}

bool is_upsampled_side(const Task& task, const Expr& read) {
  return std::holds_alternative<Conv>(task.op) && read->kind == Expr::Kind::kFetch && read->index > 0 &&
         repeats_of(read, task.sides[read->index - 1].shape, task.output.shape);
}

void write_narrowing(KernelWriter& writer, std::string_view name, DType dtype, const Bounds& bounds) {
  // Float16 ends at 65,504, and rounds to that up to 65,520. The bounds know nothing of float32's own rounding.
  constexpr double kSafe = 65510;
  const bool falls = !(bounds.least >= -kSafe), rises = !(bounds.greatest <= kSafe);
  const bool watched = dtype == DType::kF16 && (falls || rises);
  const std::string body = watched ? format("{}.narrowing<{}>(values, real);", writer.watch(), falls) : "";
  writer.line("template <class Values>");
  writer.method(format("void {}(const Values& values, bool real = true)", name), body);
}

void write_epilogue(KernelWriter& writer, const Task& task, const EpilogueForm& form) {
  writer.type("Out", task.output.dtype);
  writer.type("Result", task.result);
  writer.constant("kLanes", form.lanes);
  const SidesCode sides = sides_code(writer, task, form);
  writer.line(format("struct Sides {{{} }};", sides.members));
  writer.method("Sides load_sides(const At& at)",
                format("\n    Sides sides = {{}};\n{}    return sides;\n ", sides.loads));
  std::string value = finishing_code(writer, task, form, "narrowing");
  if (task.second) {
    write_second_output(writer, *task.second, form);
    value =
        format("\n    const auto made = [&] {{{} }}();\n    store_second(at, made, real);\n    return made;\n ", value);
  }
  writer.method(
      format("Packed<Out, kLanes> finish(const At& at, const Sides& sides, const Vec<Result, kLanes>& result,{} "
             "bool real = true)",
             task.partners ? " const Vec<Result, kLanes>& partner," : ""),
      value);
  const bool is_stored = writer.is_in_memory(task.output);
  if (!is_stored && !task.second) return;
  writer.method("void store(const At& at, const Packed<Out, kLanes>& values)",
                is_stored ? store_code(writer, task.output, form.groups, form.lanes, "values") : "");
}

void write_reduction(KernelWriter& writer, Reduction reduction, DType type) {
  const std::string_view combine = reduction == Reduction::kProduct ? "multiply"
                                   : reduction == Reduction::kMin   ? "min"
                                   : reduction == Reduction::kMax   ? "max"
                                                                    : "add";
  writer.constant("kMean", reduction == Reduction::kMean);
  writer.line(format("static DEVICE Result identity() {{ return {}; }}", identity_of(reduction, type)));
  writer.line(format("static DEVICE Result combine(Result a, Result b) {{ return scalar::{}(a, b); }}", combine));
}

}  // namespace tenon
