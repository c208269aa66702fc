// A stem, alone or with its pool, in a group with the map that makes its input: a cast from bytes, a normalisation, or
// another quantiser's rounding. The kernels are the stem's own, which apply the map to each pixel as they keep it.
#include <algorithm>

#include "ir/expr_match.h"
#include "kernels/product/stem.h"
#include "kernels/task/entries.h"
#include "kernels/task/families.h"

namespace tenon {
namespace {

bool is_float_of_channels(const View& side) {
  return side.is_packable() && computed_type(side.dtype) == DType::kF32 && product(side.shape) == side.shape[1];
}

bool depends_only_on_values(const TapeStep& step) {
  const Expr::Data& expr = *step.expr;
  if (expr.kind == Expr::Kind::kApply) return expr.op != ScalarOp::kValidIndex && expr.op != ScalarOp::kReport;
  return expr.kind != Expr::Kind::kFetch && expr.kind != Expr::Kind::kIndex && expr.kind != Expr::Kind::kSize;
}

std::optional<PixelMap> pixel_map_of(const Task& map, const Task& stem, DType operand) {
  // The writer picks the width of indices by the stem's own input.
  constexpr int64_t kMostElements = int64_t{1} << 30;
  const View& read = stem.inputs[0];
  const std::optional<std::vector<int>> axes = axes_in_stem_order(map, read);
  if (!axes || (read.dtype != operand && read.dtype != DType::kF32) || map.epilogue.type() != DType::kF32 ||
      !std::ranges::all_of(to_tape(map.epilogue), depends_only_on_values))
    return std::nullopt;
  std::vector<View> sides = map.sides;
  for (View& side : sides) side = transposed(side, *axes);
  const auto source = std::ranges::find_if_not(sides, is_float_of_channels);
  if (source == sides.end() || !std::all_of(source + 1, sides.end(), is_float_of_channels) ||
      source->shape != read.shape || max_extent(*source) >= kMostElements)
    return std::nullopt;

  PixelMap pixels = {*source, {}, bounds_of(map)};
  const int64_t count = read.shape[1].constant();
  for (int64_t channel = 0; channel < count; ++channel)
    pixels.channels.push_back(rewrite(map.epilogue, [&](const Expr& part) {
      if (part->kind != Expr::Kind::kInput) return part;
      const View& side = sides[part->index - 1];
      if (&side == &*source) return Expr::input(0, part.type());
      return part.like(
          pack(side, DType::kF32, {0, 1, 0, 0}, count).elements<float>()[is_one(side.shape[1]) ? 0 : channel]);
    }));
  return pixels;
}

/// Statements that return the expression's value for `x`. Where it rounds, each product is rounded as on the CPU.
std::string channel_code(const Expr& value) {
  const std::vector<TapeStep> tape = to_tape(value);
  const bool is_smooth = !has_jumps(tape);
  std::string code;
  for (size_t i = 0; i < tape.size(); ++i) {
    const Expr& expr = tape[i].expr;
    const bool is_product = is_apply(expr, ScalarOp::kMultiply) && is_float(expr.type());
    const std::string step = expr->kind == Expr::Kind::kInput ? "x"
                             : is_product && !is_smooth ? format("rounded_product(v{})", join(tape[i].operands, ", v"))
                                                        : arithmetic_code(tape, tape[i], is_smooth);
    code += format(" const {} v{} = {};", type_name(expr.type()), i, nearest_code(tape, tape[i]).value_or(step));
  }
  return code + format(" return v{};", tape.size() - 1);
}

}  // namespace

std::optional<std::vector<int>> axes_in_stem_order(const Task& map, const View& read) {
  if (map.output.rank() != 4) return std::nullopt;
  for (const std::vector<int>& axes : {std::vector{0, 1, 2, 3}, std::vector{0, 3, 1, 2}})
    if (is_same_place(transposed(map.output, axes), read)) return axes;
  return std::nullopt;
}

void write_mapped_pixels(KernelWriter& writer, const PixelMap& map, DType operand) {
  write_narrowing(writer, "narrowing_pixel", operand, map.bounds);
  // A kernel leaves the padding as zeros, which is not what the map makes of them.
  writer.line(format("struct MappedPixel {{ Gathered<{}, kChannels> raw; bool real;", type_name(map.source.dtype)));
  writer.line("  DEVICE float get(int channel) const { return real ? value(channel, raw.get(channel)) : 0; }");
  writer.line(format("  static DEVICE float value(int channel, {} x) {{", type_name(computed_type(map.source.dtype))));
  for (size_t channel = 0; channel < map.channels.size(); ++channel)
    writer.line(format("    if (channel == {}) {{{} }}", channel, channel_code(map.channels[channel])));
  writer.line("    return 0; } };");
  const AxisGroups groups = {{"image", {0}}, {"channel", {1}}, {"y", {2}}, {"x", {3}}};
  writer.method("MappedPixel load_pixel(Index image, Index y, Index x)",
                format("return {{load_gathered<kChannels>({}, [&](int channel) {{ return {}; }}), true}};",
                       writer.pointer(map.source), offset_code(writer, map.source, groups)));
}

void add_mapped_stem(const Group& group, const Target& target, Candidates& candidates) {
  const Task &map = group.tasks[0], &stem = group.tasks[1];
  if (!is_stem(stem, target) || map.updated_side) return;
  std::optional<PixelMap> pixels = pixel_map_of(map, stem, tensor_core_type(stem, target).value());
  if (!pixels) return;
  const auto rest = std::make_shared<Group>(Group{{group.tasks.begin() + 1, group.tasks.end()}});
  rest->tasks.front().pixel_map = std::make_shared<PixelMap>(std::move(*pixels));

  // Each more lengthens the build.
  constexpr size_t kMostOffered = 5;
  constexpr double kSlower = 1.05;
  for (Candidate& candidate : candidates_for(*rest, target)) {
    if ((candidate.family != "stem_mma" && candidate.family != "pooled_stem") || candidates.size() == kMostOffered)
      continue;
    candidate.estimated_us *= kSlower;
    candidate.tiled.reset();
    candidate.generate = [rest, generate = std::move(candidate.generate)] { return generate(); };
    candidates.push_back(std::move(candidate));
  }
}

}  // namespace tenon
