#pragma once

#include "ir/builder.h"

namespace tenon {

/// The spans of an Attention's mask, which has a column for each key. See ir/ops.h.
ValueId add_mask_spans(Builder& builder, ValueId mask);

}  // namespace tenon
