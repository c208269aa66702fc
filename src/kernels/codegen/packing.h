// Rearranges constants on the host, into the form that a kernel reads.
#pragma once

#include "kernels/task/view.h"

namespace tenon {

/// A flat tensor of `count` elements that holds the packable view `from`, as `dtype`, at `strides`; the rest is zero.
Tensor pack(const View& from, DType dtype, const std::vector<int64_t>& strides, int64_t count);

/// The column that a right operand's row `row` must hold, so that a thread's columns form runs of `run`.
int64_t shuffled_column(int64_t row, int run);

/// Reorders the rows of `row_length` elements so that a thread's columns form runs of `run` (see device/fragment.cuh).
/// There must be a multiple of 4 * `run` rows.
Tensor shuffle_rows(const Tensor& rows, int64_t row_length, int run);

/// The order of a product's columns in its kernel: `piece` columns, then their partners, and so on. With no piece, as
/// they are.
struct ColumnOrder {
  int64_t columns = 0;
  int64_t distance = 0;
  int piece = 0;
};
/// Puts in that order the first rows, of `row_length` elements, of each of so many matrices.
Tensor interleave_partners(const Tensor& rows, int64_t matrices, int64_t row_length, const ColumnOrder& order);

/// Turns float32 rows of `row_length`, in place, into the words that device/halved_product.cuh reads.
void halve_rows(Tensor& rows, int64_t row_length);

/// Rounds float32 elements in place to 10 bits of mantissa, ties away from zero.
void round_to_tf32(Tensor& tensor);

}  // namespace tenon
