// What the tensor-core kernels share: a convolution or matrix product seen as a batch of products
// [rows, taps * depth] x [columns, taps * depth]. A convolution's groups are its batch.
#pragma once

#include <optional>

#include "kernels/codegen/epilogue.h"
#include "kernels/codegen/packing.h"

namespace tenon {

Multiply multiply_of(const Op& op);
/// The type in which tensor cores would multiply the operands (kF32 for tf32), or nothing if they cannot serve.
std::optional<DType> tensor_core_type(const Task& task, const Target& target);
/// That type, or else kF32 for a product of floats that is large enough to gain from tiles of float32.
std::optional<DType> tiled_operand_type(const Task& task, const Target& target);
/// A matrix operand with its batch axes broadcast to those of `output_shape`.
View over_batches(View operand, const Shape& output_shape);
/// Adds `name`(), which points to `count` floats: those of the constant `input`, if there is one, then zeros.
void write_channel_floats(KernelWriter& writer, const std::string& name, const Task& task, std::optional<int> input,
                          int64_t count);

struct Gemm {
  /// The caller has checked `tensor_core_type`.
  Gemm(const Task& task, DType operand);
  /// Nothing unless a tiled kernel can serve and the operands have the forms that they need.
  static std::optional<Gemm> of(const Task& task, const Target& target);

  const Task& task;
  const Conv* conv;  ///< Null for a matrix product.
  DType operand;
  bool constant_b;
  bool exact = false;     ///< Float32, without tensor cores.
  bool halved = false;    ///< Float32 that may be rounded, on tensor cores without tf32. See device/halved_product.cuh.
  bool turned_b = false;  ///< B has its columns innermost, not its depth.
  // Axes of the output, which are also A's.
  std::vector<int> batch_axes;
  std::vector<int> row_axes;
  int column_axis;

  Dim batches;
  Dim rows;
  Dim columns;
  Dim depth;
  int64_t taps = 1;

  View a() const;
  /// Whether each row of the output reads just the same row of A.
  bool is_pointwise() const;
  /// The type of B, which is signed even where A is not.
  DType weight_type() const { return operand == DType::kU8 ? DType::kI8 : operand; }
  /// B as given: [group, column, taps..., depth] or [batch..., column, depth].
  View columns_by_depth() const;
  /// [batch..., column, tap * depth]. A constant is packed with each tap's depth padded to `depth_multiple`, its
  /// columns padded to `column_multiple` and shuffled into runs of `run`. A kernel that shuffles them as it loads
  /// gives its `output_run` too.
  View b(KernelWriter& writer, int64_t depth_multiple, int64_t column_multiple, int run,
         std::optional<int> output_run = {}) const;
  /// Whether the weights' columns are reordered, so that a thread's piece has some columns and then their partners.
  bool interleaves() const;

  /// Adds what device/fragment.cuh needs: the epilogue, the bias and the sizes. `run` is as there.
  void write_output(KernelWriter& writer, int tile_columns, bool ragged_rows, int run,
                    std::optional<int> staged = {}) const;
  /// Adds tiles() and tile(index), which goes along a row of tiles first, and gives the number of tiles.
  /// With `paired`, each two lie one above the other, and the last may be past the last row.
  Dim write_tiles(KernelWriter& writer, int tile_rows, int tile_columns, bool paired = false) const;
  /// The 16-byte chunks along the whole depth.
  Dim chunks() const;
  /// Adds what the RowCopier of device/tile_copier.cuh needs, and steps().
  void write_row_copies(KernelWriter& writer, int row_bytes) const;
  /// The same for the ColumnCopier, which shuffles the columns into runs of `run`.
  void write_column_copies(KernelWriter& writer, int run) const;
  /// The longest run that fits a fragment of so many columns and 16 bytes of output.
  int direct_run(int fragment_columns) const;
  /// The lanes of the epilogue under that run.
  int lanes(int run) const;
  /// The registers that a thread needs to hold all side inputs of `outputs` outputs.
  int side_registers(int outputs) const;
  double typical_tiles(int tile_rows, int tile_columns) const;

  int most_lanes() const;
  ColumnOrder column_order(int run) const;
  void write_partner_epilogue(KernelWriter& writer, EpilogueForm form) const;
};

}  // namespace tenon
