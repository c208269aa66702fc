#include "kernels/codegen/access.h"

#include <algorithm>

namespace tenon {
namespace {

enum class Spread : uint8_t { kSame, kPacked, kApart };

/// How a vector's lanes lie in memory, and code for the offset of the one numbered `lane`.
struct Lanes {
  Spread spread;
  std::string offset;
};

Lanes lanes_of(KernelWriter& writer, const View& view, AxisGroups groups, int lanes) {
  const std::vector<Run> runs = groups.empty() ? std::vector<Run>() : runs_of(view, groups.back().axes);
  if (lanes == 1 || runs.empty()) return {Spread::kSame, offset_code(writer, view, groups)};
  const Run& inner = runs.front();
  if (runs.size() > 1 && !inner.size.is_multiple_of(lanes)) {
    groups.back().index = format("({} + lane)", groups.back().index);
    return {Spread::kApart, offset_code(writer, view, groups)};
  }
  const std::string first = offset_code(writer, view, groups);
  if (inner.stride == Dim(0)) return {Spread::kSame, first};

  const int multiple = std::min(lanes, 16 / size_of(view.dtype));
  bool aligned = is_one(inner.stride) && view.offset.is_multiple_of(multiple);
  for (size_t i = 1; i < runs.size(); ++i) aligned &= runs[i].stride.is_multiple_of(multiple);
  for (int axis = 0; axis < view.rank(); ++axis)
    if (!is_one(view.shape[axis]) && std::ranges::count(groups.back().axes, axis) == 0)
      aligned &= view.strides[axis].is_multiple_of(multiple);
  if (aligned) return {Spread::kPacked, first};
  return {Spread::kApart, format("{} + lane * {}", first, writer.size(inner.stride))};
}

}  // namespace

std::string digit_code(KernelWriter& writer, const std::string& index, const Dim& divisor, const Dim& size,
                       bool outermost) {
  if (is_one(size) || size == Dim(0) || divisor == Dim(0)) return "0";
  if (is_one(divisor) && outermost) return index;
  std::string code = format("Unsigned({})", index);
  if (!is_one(divisor)) code += format(" / Unsigned({})", writer.size(divisor));
  if (!outermost) code += format(" % Unsigned({})", writer.size(size));
  return format("Index({})", code);
}

std::string coordinate_code(KernelWriter& writer, const Shape& shape, const AxisGroups& groups, int axis) {
  for (const AxisGroup& group : groups) {
    const auto found = std::ranges::find(group.axes, axis);
    if (found == group.axes.end()) continue;
    const bool outermost = is_one(size_along(shape, {group.axes.begin(), found}));
    return digit_code(writer, group.index, size_along(shape, {found + 1, group.axes.end()}), shape[axis], outermost);
  }
  return "0";
}

std::string offset_code(KernelWriter& writer, const View& view, const AxisGroups& groups) {
  std::vector<std::string> terms;
  for (const AxisGroup& group : groups) {
    const std::vector<Run> runs = runs_of(view, group.axes);
    for (const Run& run : runs) {
      if (run.stride == Dim(0)) continue;
      terms.push_back(digit_code(writer, group.index, run.divisor, run.size, &run == &runs.back()));
      if (!is_one(run.stride)) terms.back() += " * " + writer.size(run.stride);
    }
  }
  return terms.empty() ? "0" : format("({})", join(terms, " + "));
}

LoadCode load_code(KernelWriter& writer, const View& view, const AxisGroups& groups, int lanes,
                   const std::string& start) {
  const auto [spread, offset] = lanes_of(writer, view, groups, lanes);
  const std::string pointer = writer.pointer(view), sum = start == "0" ? offset : format("({} + {})", start, offset);
  const std::string_view type = type_name(view.dtype);
  if (spread == Spread::kSame) return {format("Gathered<{}, 1>", type), format("{{{{{}[{}]}}}}", pointer, sum)};
  if (spread == Spread::kPacked)
    return {format("Packed<{}, {}>", type, lanes), format("load_packed<{}>({} + {})", lanes, pointer, sum)};
  return {format("Gathered<{}, {}>", type, lanes),
          format("load_gathered<{}>({}, [&](int lane) {{ return {}; }})", lanes, pointer, sum)};
}

std::string store_code(KernelWriter& writer, const View& view, const AxisGroups& groups, int lanes,
                       const std::string& value) {
  const auto [spread, offset] = lanes_of(writer, view, groups, lanes);
  const std::string pointer = writer.pointer(view);
  if (spread != Spread::kApart) return format("store_packed({} + {}, {});", pointer, offset, value);
  return format("store_scattered({}, [&](int lane) {{ return {}; }}, {});", pointer, offset, value);
}

void write_element(KernelWriter& writer, std::string_view name, const View& view, std::string_view length) {
  AxisGroups groups;
  for (int axis = 0; axis < view.rank(); ++axis) groups.push_back({format("i{}", axis), {axis}});
  const std::string pointer = writer.pointer(view);
  const std::string parameters = join(groups, ", ", [](const AxisGroup& group) { return "Index " + group.index; });
  writer.method(format("{}& {}({})", type_name(view.dtype), name, parameters),
                format("return {}[{}];", pointer, offset_code(writer, view, groups)));
  if (!length.empty()) writer.size_method(length, view.shape[0]);
}

int lanes_within(const Dim& size, int limit) {
  int lanes = 1;
  while (lanes * 2 <= limit && size.is_multiple_of(lanes * 2) && size.max() > 0) lanes *= 2;
  return lanes;
}

int vector_lanes(const Dim& size, DType dtype) { return lanes_within(size, std::min(8, 16 / size_of(dtype))); }

bool is_contiguous(const View& view, std::span<const int> axes) {
  const std::vector<Run> runs = runs_of(view, axes);
  return !runs.empty() && is_one(runs.front().stride);
}

}  // namespace tenon
