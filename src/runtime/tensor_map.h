#pragma once

#include <span>

#include "driver/api.h"
#include "engine/plan.h"

namespace tenon {

/// Makes the TMA map of a validated recipe whose base lies at `address`. Needs a DeviceScope.
void encode_tensor_map(const TensorMapRecipe& recipe, CUdeviceptr address, std::span<const int64_t> symbols,
                       CUtensorMap& map);

}  // namespace tenon
