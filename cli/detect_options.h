// The options of a detector, which `build` and `detect` share.
#pragma once

#include "command.h"
#include "perception/detection/stage.h"

namespace tenon::cli {

std::vector<Option> detector_options();

/// All but `image`. Throws UsageError for a wrong value. Opens nothing.
DetectorChoices detector_choices(const Arguments& arguments);

}  // namespace tenon::cli
