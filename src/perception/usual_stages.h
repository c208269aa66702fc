#pragma once

#include "perception/detection/stage.h"

namespace tenon {

/// What an engine gets when no command names its kind: a detector's stages, a classifier's, or none. A model
/// that gives a map gets its stage if the choices say anything of images.
void add_usual_stages(Graphs& graphs, const DetectorChoices& choices,
                      const std::function<void(std::string_view)>& notice);

}  // namespace tenon
