#pragma once

#include "arrays.h"
#include "tenon/pipeline.h"

namespace tenon::python {

/// A dense array of [height, width] or [height, width, 3] bytes.
Frame frame_of(const nb::ndarray<nb::ro>& array, bool is_bgr);

}  // namespace tenon::python
