// What follows for sizes from the conditions of the branches around a node.
#pragma once

#include "onnx/lowering.h"

namespace tenon::onnx {

/// The one value that `size` has wherever this node runs, if that can be shown.
std::optional<int64_t> value_in_branch(Lowering& n, const Dim& size);

/// While it lives, nodes are lowered knowing that `condition`, which is 0 or 1, has this answer.
class InBranch {
 public:
  InBranch(Lowering& n, const Dim& condition, bool taken);
  InBranch(const InBranch&) = delete;
  InBranch& operator=(const InBranch&) = delete;
  ~InBranch();

 private:
  Importer& importer_;
};

}  // namespace tenon::onnx
