#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/plan.h"
#include "ir/ops.h"
#include "ir/partners.h"
#include "kernels/task/view.h"

namespace tenon {

struct PixelMap;
struct SecondOutput;

/// A primitive, and an elementwise epilogue on its result.
struct Task {
  /// A Map here stands for no primitive: the epilogue does everything. Never a view or a concatenation.
  Op op;
  /// The primitive's. A bias is here only if it can be packed; any other is added by the epilogue.
  std::vector<View> inputs;
  /// As a Map's expression, whose input 0 is the primitive's result and whose input i + 1 is `sides[i]`.
  Expr epilogue;
  std::vector<View> sides;
  DType result = DType::kF32;        ///< The type that the primitive computes in.
  double largest_result = HUGE_VAL;  ///< As View::largest, for the primitive's result.
  View output;
  std::vector<std::string> origins;
  std::vector<std::string> remarks;  ///< For people: why it is a kernel of its own.
  /// Of a MatMul with constant weights, whose epilogue also gets the partner column's result, as a Fetch of input 0.
  std::optional<Partners> partners;
  /// Of a map that is a side input itself, or `select(changes, new, that side)`: that side. It may lie where the output
  /// does, and what does not change is then neither read nor written.
  std::optional<int> updated_side;
  Dim room;  ///< Of the cache whose past this copies. The copy is needed only where that is 0.
  /// Set only in the copy of a group's member from which chain/second_output.cpp has a kernel made.
  std::shared_ptr<const SecondOutput> second;
  /// Likewise by chain/mapped_stem.cpp: what a stem reads in place of its input.
  std::shared_ptr<const PixelMap> pixel_map;

  // The places among `inputs` of those that a primitive may lack.
  std::optional<int> bias;
  std::optional<int> scale;  ///< Of a *scaled* product, which has 8-bit operands and always a bias.
  std::optional<int> mask;   ///< Of an Attention.
  std::optional<int> spans;  ///< Of that mask.
  /// Of an Attention: the keys that come before those of input 1, and in the next place their values.
  std::optional<int> past;
  std::optional<int> updates;  ///< Of a Scatter. Without them, each index brings its own position.
  /// Of a Reduce that `gives_moments`, if each element of its input is the mean of a part: those parts' variances.
  std::optional<int> variances;
  std::optional<int> pairs;  ///< Of a Sort: see ordering/ordering.h.
  /// An earlier task fills it with zeros, and no other reads it. The kernel may write over it.
  std::optional<int> scratch;

  // For the subtasks of a Sort (see ordering/ordering.h) and of an Attention (see attention/attention.h).
  int64_t sort_span = 0;
  bool gives_pairs = false;
  bool gives_log_sums = false;
  /// Of a mean whose input has 1 along the first axis. Its output has 2 there: the means, then the variances.
  bool gives_moments = false;

  /// Appends an input, and gives its place.
  int add_input(View view);
};

/// A map that an epilogue applies to the elements that it has rounded, and whose results it stores too.
struct SecondOutput {
  Task map;                    ///< Of the first output's shape.
  int side = 0;                ///< The map's side input that is the first output.
  std::vector<Dim> offsets;    ///< Each result goes so many elements past its place in the map's output.
  bool is_alone = false;       ///< The first output is not stored.
  std::vector<int64_t> steps;  ///< If there are any, only the positions that are multiples of them are stored.
};

/// Makes a new buffer in the arena.
using Allocate = std::function<View(DType dtype, const Shape& shape, const Shape& strides)>;

/// A primitive on the inputs that ir/ops.h lists for it, with no epilogue and no output yet.
Task task_of(Op op, std::vector<View> inputs, DType result);

/// Of an Attention, the past ones included.
Dim key_count(const Task& task);

/// The inputs, then the side inputs.
std::vector<const View*> views_read_by(const Task& task);

/// The epilogue with `value` in place of the primitive's result.
Expr with_result(const Expr& epilogue, const Expr& value);

/// The task with no primitive, and with `value`, an expression over its side inputs, in place of the result.
Task as_map(Task task, const Expr& value);

Task map_task(const Expr& value, std::vector<View> sides, const View& output);
Task fill_task(const View& view, int64_t value);
/// Copies `from` to `to`, which has its shape, converting the elements.
Task copy_task(const View& from, const View& to);
/// The same, with a remark that gives its cause.
Task explained_copy(const View& from, const View& to, std::string_view cause);

double typical_bytes(const View& view);
/// The task's name, origins, arithmetic and traffic.
StepInfo describe(const Task& task);

}  // namespace tenon
