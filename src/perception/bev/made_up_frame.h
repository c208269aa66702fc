#pragma once

#include "pipeline/bev/network.h"

namespace tenon {

/// A seeded frame: cameras that look all round at blotches of colour, and `points` on the ground and on posts.
BevFrame made_up_bev_frame(const BevDescription& network, int64_t points);

}  // namespace tenon
