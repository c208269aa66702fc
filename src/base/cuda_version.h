#pragma once

#include <string>

#include "base/format.h"

namespace tenon {

/// "12.8" for 12080, which is how CUDA counts.
inline std::string cuda_version_text(int version) { return format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace tenon
