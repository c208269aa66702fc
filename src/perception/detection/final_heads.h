// The heads that need no suppression and have outputs of their own kinds: DETR's, and lists of final boxes.
#pragma once

#include "perception/detection/head.h"

namespace tenon {

constexpr bool has_final_head(HeadLayout layout) {
  return layout == HeadLayout::kDetr || layout == HeadLayout::kRtDetr || layout == HeadLayout::kBoxes;
}

/// The layout of the models that Hugging Face calls so, as ImageChoices::family spells it.
std::optional<HeadLayout> layout_of_family(std::string_view family);

/// Whether the outputs have the very names and types of torchvision's, D-FINE's or mmdeploy's final boxes.
bool names_final_boxes(const std::vector<Port>& outputs);

/// For one of those layouts. Nothing, with a `cause`, if the outputs are not in it.
std::optional<Head> final_head(HeadLayout layout, const std::vector<Port>& outputs, const Dim& batch, int named_classes,
                               std::string& cause);

}  // namespace tenon
