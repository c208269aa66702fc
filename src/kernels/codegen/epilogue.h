#pragma once

#include <optional>

#include "kernels/codegen/access.h"
#include "kernels/codegen/bounds.h"

namespace tenon {

struct EpilogueForm {
  /// The output's axes, by expressions over the Position `at`. Lanes run along the last group.
  AxisGroups groups;
  int lanes = 1;
  /// A side input that the kernel puts in `Sides::staged` itself.
  std::optional<int> staged;
  std::string staged_type = "Packed<Out, kLanes>";
  bool is_rough = false;  ///< The result goes into a product of 16 bits, so it is as if it were stored in those.
};

/// Adds Out, Result, kLanes, Sides, load_sides and finish; and store, unless the result stays on the chip. For a task
/// with partners, `finish` takes their results too.
void write_epilogue(KernelWriter& writer, const Task& task, const EpilogueForm& form);

/// Adds `name`(values, real), which a kernel calls before it rounds values within `bounds` to `dtype`. It does nothing
/// unless they could overflow. `write_epilogue` does this for the output.
void write_narrowing(KernelWriter& writer, std::string_view name, DType dtype, const Bounds& bounds);

/// Whether a step could turn a tiny error into a jump, as a rounding or a comparison can.
bool has_jumps(std::span<const TapeStep> tape);
/// Quicker code for a step that ends a rounding to an 8-bit integer, or nothing.
std::optional<std::string> nearest_code(std::span<const TapeStep> tape, const TapeStep& step);
/// Code for a step of a tape that is a constant or reads only earlier steps, of which step i is named vi.
std::string arithmetic_code(std::span<const TapeStep> tape, const TapeStep& step, bool approximates);

/// The indices into `task.sides` of those read at the output's position, as opposed to fetched.
std::vector<int> elementwise_sides(const Task& task);

/// Whether a part of a convolution's epilogue upsamples a side input. That is loaded among the Sides too.
bool is_upsampled_side(const Task& task, const Expr& read);

/// Adds identity(), combine(a, b) and kMean.
void write_reduction(KernelWriter& writer, Reduction reduction, DType type);

}  // namespace tenon
