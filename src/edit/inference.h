#pragma once

#include "edit/types.h"

namespace tenon::edit {

/// Works out types with the importer, one node at a time, for code that changes or builds a graph as it goes.
class Inference {
 public:
  /// Takes the model's initializers, functions and opset, and none of its inputs or nodes. With `in_steps`, open sizes
  /// past the first axis are taken as multiples of 32. A size that comes from data is a failure, unless it is taken as
  /// open.
  Inference(const Model& model, bool in_steps, bool takes_sizes_from_data = false);
  Inference(Inference&&) noexcept;
  Inference& operator=(Inference&&) noexcept;
  ~Inference();

  /// Takes a declaration's word for a value that only the run knows. False if it lacks a type or a rank.
  bool add_value(const Declaration& declaration);
  void add_constant(const std::string& name, const Tensor& tensor);
  /// Throws as the importer does, naming the node. A node may be added again in another form.
  void add_node(const Node& node);
  /// As `add_node`, but a failure is noted in `types().failures`, and outputs then get the types that the model
  /// declares. A node that reads a value of unknown type is passed over likewise, with no note.
  bool try_node(const Node& node);

  /// The elements of a value of any size that no run can change.
  std::optional<Tensor> evaluate(const std::string& name);
  const Types& types() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon::edit
