// What the kernels that keep a tile's input in shared memory share.
#pragma once

#include "kernels/codegen/writer.h"

namespace tenon {

/// Adds what `Halo::fetch` of device/halo.cuh needs to bring in `slab_bytes` of each pixel of `x`.
void write_halo_input(KernelWriter& writer, const View& x, int64_t slab_bytes);

}  // namespace tenon
