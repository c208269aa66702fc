// Weights as they lie in shared memory, so that a plain copy brings them there.
//
// A core matrix is 8 columns by 16 bytes of depth. Each 32 bytes of depth have all their columns together: for each 8
// columns, the core matrix of the first 16 bytes and then that of the others. wgmma and ldmatrix both read that.
#pragma once

#include "kernels/product/gemm.h"

namespace tenon {

/// Places along an axis of a product's weights, in the order in which they are stored. -1 stands for zeros.
using Places = std::vector<int64_t>;

/// `count` columns from `first` on, as runs of `run` need them (see device/fragment.cuh). Those from `end` on are
/// zeros.
Places shuffled_places(int64_t first, int count, int64_t end, int run);

/// The weights of a product of one group, as its tensor cores take them. A tap's depth follows the one before.
class CoreMatrices {
 public:
  /// It keeps the weights alive, and reads them only in `append`.
  explicit CoreMatrices(const Gemm& gemm)
      : source_(gemm.columns_by_depth()), dtype_(gemm.weight_type()), depth_(gemm.taps * gemm.depth.constant()) {}

  void append(const Places& columns, const Places& depths, std::vector<std::byte>& bytes);

 private:
  View source_;
  DType dtype_;
  int64_t depth_;
  std::optional<Tensor> rows_;
};

/// Adds `name`(), which points to the `size` bytes that `fill` appends. `key` is as a PackedConstant's.
void write_bytes(KernelWriter& writer, std::string_view name, std::string key, int64_t size,
                 std::function<void(std::vector<std::byte>&)> fill);

}  // namespace tenon
