// Where a random operator with no seed gets one.
#pragma once

#include "ir/builder.h"

namespace tenon::onnx {

/// A uint64 scalar that differs each time that its node runs. No pass folds or merges it.
ValueId fresh_seed(Builder& builder);

bool is_fresh_seed(const tenon::Node& node);

}  // namespace tenon::onnx
