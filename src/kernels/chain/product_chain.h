// A group of products as the head, middle and tail of chain/chained_rows.cuh.
#pragma once

#include <cmath>

#include "kernels/product/gemm.h"

namespace tenon {

/// How the middle's columns are cut.
struct Slicing {
  int columns;
  int parts = 1;  ///< The blocks that share the slices.
};

struct ProductChain {
  /// Each way to see the group so. Two products may be a head and a middle, or a middle and a tail.
  static std::vector<ProductChain> of(const Group& group, const Target& target);

  const Group& group;
  std::optional<Gemm> head;
  Gemm middle;
  std::optional<Gemm> tail;
  int head_width = 0;  ///< With the padding, as is the next.
  int tail_width = 0;
  int head_start = 0;  ///< The channel of the middle's input that is the head's first.

  double typical_tiles(int rows) const { return std::ceil(static_cast<double>(middle.rows.typical()) / rows); }
  /// The ways that may pay, for so many tiles of rows.
  std::vector<Slicing> slicings(double tiles, const Target& target) const;
  /// Of one block.
  int slices(const Slicing& slicing) const;
  int slice_bytes(const Slicing& slicing) const;
  int term_bytes() const;
  /// That a thread needs for each band of 16 rows.
  int registers(const Slicing& slicing) const;
  /// The bytes of weights that each row meets in one block, after the head's.
  double multiplied_bytes(const Slicing& slicing) const { return 1.0 * slices(slicing) * slice_bytes(slicing); }
  /// The results of each row that one block finishes.
  double finished_columns(const Slicing& slicing) const {
    return head_width + slices(slicing) * slicing.columns + tail_width;
  }
  /// Such as "head slices 4x64 tail".
  std::string details(const Slicing& slicing) const;

  /// Adds what ChainedRows needs, but for the head's `write_output`. It may use so many more `registers`.
  void write(KernelWriter& writer, const Slicing& slicing, bool ragged_rows, int spare_registers) const;
  /// Adds the head's `write_output`, tiles() and tile(index), and gives the number of tiles.
  Dim write_tiles(KernelWriter& writer, int tile_rows) const;

  int loaded_depth() const;
  /// The bytes of the middle's input that a thread's row takes in registers.
  int held_bytes() const;
};

void add_chain_wgmma(const ProductChain& chain, const Target& target, Candidates& candidates);
void add_chain_patches(const ProductChain& chain, const Target& target, Candidates& candidates);
void add_chain_mma(const ProductChain& chain, const Target& target, Candidates& candidates);

}  // namespace tenon
