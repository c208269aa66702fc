#pragma once

#include "ir/builder.h"
#include "perception/detection/head.h"

namespace tenon {

/// Takes the outputs of one of final_heads.h's heads as inputs, and makes of them an end-to-end model's table:
/// float32[batch, count, 6] of corners in the network's pixels, a score and a class, in any order.
ValueId add_final_table(Builder& builder, const Head& head, ImageSize input, const Dim& batch);

}  // namespace tenon
