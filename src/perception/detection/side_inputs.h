#pragma once

#include "ir/graph.h"

namespace tenon {

/// Makes a batch of images the only input of a detector that was exported with others. torchvision's one image
/// [3, height, width] becomes a batch of 1. DETR's "pixel_mask" becomes all ones, since no image is padded, and the
/// "orig_target_sizes" of RT-DETR and D-FINE become the network's own. Any other graph stays as it is.
/// Gives whether it had such sizes.
bool settle_side_inputs(Graph& graph);

}  // namespace tenon
