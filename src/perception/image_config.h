#pragma once

#include "perception/image_choices.h"

namespace tenon {

/// What a timm config.json, or a Hugging Face preprocessor_config.json or config.json, chooses. `model_size` picks
/// between timm's training and test sizes. `what` names the text in messages. Throws kInvalidFile, also for a file that
/// chooses nothing.
ImageChoices parse_image_config(std::string_view text, std::string_view what, ImageSize model_size);

}  // namespace tenon
