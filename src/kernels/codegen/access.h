// Device code that finds, loads and stores the elements of a view.
#pragma once

#include <string>
#include <vector>

#include "kernels/codegen/writer.h"

namespace tenon {

/// One index of a kernel, which counts through several axes, the last fastest.
struct AxisGroup {
  std::string index;  ///< Code for a value that is not negative.
  std::vector<int> axes;
};
using AxisGroups = std::vector<AxisGroup>;

/// index / divisor % size. The outermost of a group's axes or runs needs no remainder.
std::string digit_code(KernelWriter& writer, const std::string& index, const Dim& divisor, const Dim& size,
                       bool outermost);
/// The position along `axis`, which is 0 if no group has it.
std::string coordinate_code(KernelWriter& writer, const Shape& shape, const AxisGroups& groups, int axis);
std::string offset_code(KernelWriter& writer, const View& view, const AxisGroups& groups);

// In the next two, lanes are consecutive values of the last group's index, from a multiple of `lanes`. `start` is code
// for the offset along any axes that no group has.

struct LoadCode {
  std::string type;  ///< Has get(lane).
  std::string value;
};
LoadCode load_code(KernelWriter& writer, const View& view, const AxisGroups& groups, int lanes,
                   const std::string& start = "0");
/// A statement that stores the Packed `value`.
std::string store_code(KernelWriter& writer, const View& view, const AxisGroups& groups, int lanes,
                       const std::string& value);

/// Adds a method that gives an element of the view by its position, and perhaps one for the size of its first axis.
void write_element(KernelWriter& writer, std::string_view name, const View& view, std::string_view length = {});

/// The largest power of two, up to `limit`, that divides `size`.
int lanes_within(const Dim& size, int limit);
/// As many lanes as fill 16 bytes of `dtype` (at most 8) and divide `size`.
int vector_lanes(const Dim& size, DType dtype);
/// Whether the innermost of `axes` steps through memory one element at a time.
bool is_contiguous(const View& view, std::span<const int> axes);

}  // namespace tenon
