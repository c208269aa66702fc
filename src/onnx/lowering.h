#pragma once

#include <initializer_list>
#include <set>

#include "ir/builder.h"
#include "onnx/model.h"
#include "onnx/narrow.h"
#include "onnx/operators.h"

namespace tenon::onnx {

using Sequence = std::vector<ValueId>;

/// A sequence in one tensor, for when only the run knows its length.
struct PackedList {
  /// The items along a new first axis or, if they differ in size, side by side along `axis`.
  ValueId items = 0;
  std::optional<ValueId> ends;  ///< In the second case, int64[count]: where each item ends.
  int axis = 0;
};

/// What a name in the model stands for: nothing (an input left out, an empty optional), a tensor, a sequence, or a
/// tensor of fewer than 8 bits.
using Operand = std::variant<std::monostate, ValueId, Sequence, PackedList, Codes>;

class Importer;
struct Scope;

/// One node on its way to primitives: its inputs, attributes and outputs, and a builder to add to. It notes what is
/// read, so that an input or attribute which an operator overlooks is an error instead of a wrong answer.
/// Errors need not name the node: the importer adds that.
class Lowering : public Builder {
 public:
  Lowering(Importer& importer, Scope& scope, const Node& node, std::vector<Operand> inputs);

  int64_t opset() const;
  Importer& importer() { return importer_; }
  /// The node's name, after those of the nodes that called its function.
  std::string origin() const;

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int index) const;
  const Operand& operand(int index);
  ValueId input(int index);
  std::optional<ValueId> optional_input(int index);
  /// Inputs `first` and onwards.
  std::vector<ValueId> inputs(int first = 0);
  Sequence sequence(int index);
  /// As `operand`, but nothing for an input past the last.
  Operand given(int index) { return has_input(index) ? operand(index) : Operand(); }
  /// For the operators that also take fewer than 8 bits.
  Codes codes(int index);

  int output_count() const { return static_cast<int>(outputs_.size()); }
  bool wants_output(int index) const;
  /// Does nothing for an output that the node does not have.
  void set_output(int index, Operand value);
  void set_output(Operand value) { set_output(0, std::move(value)); }

  bool has_attribute(std::string_view name) const { return attributes_.contains(name); }
  /// T is one of Attribute's alternatives, or has doubles for its floats.
  template <class T>
  std::optional<T> attribute(std::string_view name) {
    if constexpr (std::is_same_v<T, double>) {
      return attribute<float>(name);
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      const auto list = attribute<std::vector<float>>(name);
      return list ? std::optional(T(list->begin(), list->end())) : std::nullopt;
    } else {
      const Attribute* found = read_attribute(name, Attribute(T{}).index());
      return found ? std::optional(std::get<T>(*found)) : std::nullopt;
    }
  }
  template <class T>
  T required(std::string_view name) {
    if (!has_attribute(name)) fail(ErrorCode::kInvalidFile, "the attribute '{}' is missing", name);
    return *attribute<T>(name);
  }
  int64_t integer(std::string_view name, int64_t fallback);
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  /// `fallback` is a float because attributes are, and so are ONNX's defaults for them.
  double real(std::string_view name, float fallback);
  std::optional<std::vector<int64_t>> integers(std::string_view name);
  /// One of `choices`; the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  std::optional<Tensor> tensor(std::string_view name);
  const Body& subgraph(std::string_view name);
  /// For attributes that cannot change the result of inference.
  void ignore(std::initializer_list<std::string_view> names);
  /// Throws if the attribute has another value than this one.
  void only(std::string_view name, int64_t supported);
  /// Those of these attributes that the node has, to hand to `standard`.
  Attributes passed_on(std::initializer_list<std::string_view> names);
  /// A list that is the attribute `name` before opset `since`, and input `index` from then on.
  std::optional<std::vector<int64_t>> integers_moved(std::string_view name, int64_t since, int index);

  /// Copies, since adding to the graph moves its values.
  Shape shape(ValueId value) { return graph()[value].shape; }
  DType dtype(ValueId value) { return graph()[value].dtype; }
  int rank(ValueId value) { return graph()[value].rank(); }

  /// The elements of a value that has to be known before the run. Throws, with the cure, if it is not.
  Tensor known_tensor(ValueId value);
  std::vector<int64_t> known_integers(ValueId value) { return to_integers(known_tensor(value)); }
  /// As `known_integers`, but they may depend on symbols.
  Shape known_dims(ValueId value);
  /// The only element.
  Dim known_dim(ValueId value);
  /// Whether `value` is the same in every run.
  bool is_fixed(ValueId value);
  /// The batch, if this node reshapes `x` to a batch of 1 that the user has widened.
  std::optional<Dim> widened_batch(ValueId x);

  /// As Builder's, but sizes that cannot be proved to agree are left to the run (agreement.h).
  ValueId elementwise(std::vector<ValueId> inputs, const Formula& formula);
  ValueId concat(std::vector<ValueId> parts, int axis);
  ValueId matmul(ValueId a, ValueId b, std::optional<ValueId> bias = std::nullopt);
  /// A Map that is written out in full: nothing is broadcast or aligned.
  ValueId map(std::vector<ValueId> inputs, DType dtype, Shape shape, const Expr& expr);
  /// `count`, for an operator about to unroll that many steps. Throws if it is dynamic or the model grows too large.
  int64_t reserve_steps(const Dim& count);
  /// Lowers a standard operator as a part of this node, for another runtime's operator that is made of such.
  ValueId standard(const std::string& type, std::vector<Operand> inputs, Attributes attributes = {},
                   int64_t opset = kNewestOpset);
  /// The same, for an operator with `count` outputs.
  std::vector<ValueId> standard_outputs(int count, const std::string& type, std::vector<Operand> inputs,
                                        Attributes attributes = {}, int64_t opset = kNewestOpset);
  /// Lowers a subgraph in place, with this node's scope around it.
  std::vector<Operand> inline_graph(const Body& graph, const std::vector<Operand>& inputs);

  /// The outputs. Throws if an input or attribute was not read, or an output not set.
  std::vector<Operand> finish();

 private:
  const Attribute* read_attribute(std::string_view name, size_t kind);
  [[noreturn]] void fail_unknown(ValueId value);

  Importer& importer_;
  Scope& scope_;
  const Node& node_;
  std::vector<Operand> inputs_;
  std::vector<bool> inputs_read_;
  std::vector<std::optional<Operand>> outputs_;
  Attributes attributes_;
  std::set<std::string, std::less<>> attributes_read_;
};

}  // namespace tenon::onnx
