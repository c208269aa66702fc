#pragma once

#include "tasks/bev/assembly.h"

namespace tenon {

BevFusion bevfusion_on_cpu(BevNetwork network);

}  // namespace tenon
