#pragma once

#include "perception/bev/assembly.h"

namespace tenon {

BevFusion bevfusion_on_cpu(BevNetwork network);

}  // namespace tenon
