#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.h"
#include "kernels/task/candidate.h"
#include "kernels/task/group.h"

namespace tenon {

/// The name of an element type in device code.
std::string_view type_name(DType dtype);
/// An exact literal.
std::string literal(DType dtype, double real, int64_t integer);

/// Writes a kernel's source: the struct `Problem` (see device/common.cuh) and an entry point that hands it to the
/// kernel's template. Asking for a pointer, a size or a tensor map makes it an argument, and gives its name in
/// `Problem`. Nothing from a model but numbers reaches the text.
class KernelWriter {
 public:
  /// `function` is the kernel's template, and names its device header too.
  KernelWriter(std::string function, const Group& group);
  KernelWriter(std::string function, const Task& task) : KernelWriter(std::move(function), Group{{task}}) {}

  /// An expression of type Index.
  std::string size(const Dim& value);
  /// An expression of type float whose value is no part of the source, unless the kernel has very many arguments.
  std::string number(float value);
  /// To the view's first element.
  std::string pointer(const View& view);
  /// `recipe.base` is set from the view.
  std::string tensor_map(const View& view, TensorMapRecipe recipe);
  /// A view of weights that are packed only if the kernel is used. It means something only to this writer.
  View packed(PackedConstant constant, DType dtype, Shape shape, Shape strides);

  template <class T>
  void constant(std::string_view name, T value) {
    line(format("static constexpr {} {} = {};", std::is_same_v<T, bool> ? "bool" : "int", name, value));
  }
  void type(std::string_view name, DType dtype) { line(format("using {} = {};", name, type_name(dtype))); }
  /// `head` is such as "Index rows()".
  void method(std::string_view head, std::string_view body) { line(format("DEVICE {} const {{ {} }}", head, body)); }
  /// A method of no arguments that returns `value`.
  void size_method(std::string_view name, const Dim& value);
  void line(std::string_view text);

  /// What `write` adds goes into a struct of its own for one member of the group, so that each can have an epilogue and
  /// sizes under the usual names. For the `type` "Stem", the kernel gets it as `problem.stem()`.
  void member(std::string_view type, const std::function<void()>& write);
  /// False for a member's result that stays on the chip.
  bool is_in_memory(const View& view) const;

  /// The name of the thread's Watch (see device/watch.cuh), which `tell_faults()` reports and the entry point calls
  /// last.
  std::string watch();

  /// Adds in_order(index, count), which counts either up or down. See CacheHints.
  void direction();
  /// Adds what `prefetch_next_weights` of device/ptx_sm75.cuh needs.
  void lookahead();

  /// Completes `step`, which gives the grid and the threads. With `resident_blocks`, the compiler keeps to the
  /// registers that let so many blocks share a multiprocessor.
  Launch finish(Step step, int resident_blocks = 0);

 private:
  struct Parameter {
    std::string member_type;
    std::string parameter_type;
  };

  Address address_of(const View& view);
  std::string add_argument(Argument argument, Parameter parameter);

  std::string function_;
  std::string entry_;
  bool wide_ = false;
  Dim work_;
  std::vector<int> buffers_on_chip_;
  std::optional<View> part_on_chip_;
  std::string lines_;
  std::string owner_;  ///< What comes before the names of `Problem` in the lines that are being added.
  std::vector<Parameter> parameters_;
  std::vector<Argument> arguments_;
  std::vector<PackedConstant> constants_;
  CacheHints hints_;
  std::string fault_record_;
};

/// A step of one thread per item.
Step step_over(const Dim& items, int threads);

}  // namespace tenon
