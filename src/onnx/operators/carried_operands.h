#pragma once

#include "onnx/operators/packed_lists.h"

namespace tenon::onnx {

/// What a loop carries or a branch gives, as tensors: a list is one or two of them. Its form is found by trying the
/// body.
class CarriedOperands {
 public:
  /// Thrown to lower the bodies again, now that a list's form is known to be wider.
  struct FormChanged : std::exception {};

  /// An entry of `initial` that holds nothing becomes a list if a body gives one there.
  CarriedOperands(Lowering& n, Operands initial);

  std::vector<ValueId> to_tensors(std::span<const Operand> operands);
  Operands to_operands(const std::vector<ValueId>& values) const;

 private:
  void widen_form(std::optional<ListForm>& known, ListForm met) const;

  Lowering& n_;
  Operands initial_;
  std::vector<std::optional<ListForm>> forms_;  ///< Of the lists that are known to have items.
  int64_t first_symbol_;
};

}  // namespace tenon::onnx
