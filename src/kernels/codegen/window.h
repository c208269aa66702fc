// Device code that walks a sliding window, for convolution and pooling.
#pragma once

#include "kernels/codegen/access.h"

namespace tenon {

int64_t tap_count(const Window& window);
/// The axes of [N, C, spatial...] but C.
std::vector<int> pixel_axes(int rank);

/// Adds Spot, kTaps, origin(batch, row), tap(i), inside(origin, tap) and inside_padding(origin, tap), for windows over
/// `x`. `row` counts the pixels of `output_shape`, and each step of `batch` moves the origin by `batch_stride`.
void write_window(KernelWriter& writer, const Window& window, const View& x, const Shape& output_shape,
                  const Dim& batch_stride);
/// The same members for a matrix product: one tap, always inside, with the origin at `offset`.
void write_single_tap(KernelWriter& writer, const std::string& offset);

/// For kernels with their own loops over a 2-D window: adds its sizes, strides and padding, and the planes' sizes.
void write_plane_window(KernelWriter& writer, const Window& window, const Shape& input_shape,
                        const Shape& output_shape);

/// Adds count() and position(thread) for a kernel whose threads each make `lanes` columns of one row, and gives its
/// step. Neighbouring threads take neighbouring rows if `rows_first`, and otherwise neighbouring columns.
Step write_thread_positions(KernelWriter& writer, const Dim& batches, const Dim& rows, const Dim& columns, int lanes,
                            bool rows_first);

/// Whether the window is 2-D, and small enough for a tile's input to be kept in shared memory.
bool is_compact(const Window& window);
/// The inputs along one axis that so many adjacent outputs read.
int64_t halo_length(const WindowAxis& axis, int outputs);
/// `write_plane_window`, and the sizes of the halo of a tile that is 16 pixels wide.
void write_halo_window(KernelWriter& writer, const Window& window, const Shape& input_shape, const Shape& output_shape,
                       int tile_height);

}  // namespace tenon
