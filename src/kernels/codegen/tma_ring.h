// What device/tma_ring.cuh needs written.
#pragma once

#include "kernels/codegen/tma.h"
#include "kernels/gpus/target.h"
#include "kernels/product/gemm.h"

namespace tenon {

constexpr int kBarrierBytes = 256;

/// How the depth is cut into what one copy moves.
struct Blocking {
  int row_bytes = 128;
  int elements = 0;
  Dim per_tap;
  int per_step = 1;
  Dim steps;
};

/// Where the tiles of a cluster of two blocks lie. Each block loads half of the operand that they share, for both.
enum class Pairing : uint8_t { kNone, kOneAbove, kSideBySide };

struct RingForm {
  int consumers = 1;
  int resident = 1;
  bool hands_over = false;  ///< The producer is a whole warpgroup, so that it can give its registers to the consumers.
  int slots = 2;
  int split = 1;
  int b_bytes = 0;  ///< Of one block.
  int shared_bytes = 0;
  bool takes_turns = false;
  bool paired = false;
  int later_steps = 0;
  int later_bytes = 0;  ///< Of each.
};

bool suits_wgmma(const Gemm& gemm, const Target& target);
/// Its `elements` are 0 if no blocks will do.
Blocking blocking_of(const Gemm& gemm);
/// What each of so many blocks on one multiprocessor may use.
int shared_bytes_for_one(int resident, const Target& target);
/// Adds the ring's constants and steps(), and gives the number of threads.
int write_ring(KernelWriter& writer, const Blocking& blocking, const RingForm& ring);

MatrixView like_output(const Gemm& gemm, const View& view);
bool needs_im2col(const Gemm& gemm);
bool a_is_mappable(const Gemm& gemm);
bool operands_are_mappable(const Gemm& gemm);
/// Gives the map's name.
std::string operand_map(KernelWriter& writer, const View& view, TensorMapRecipe recipe);
/// Adds prefetch_maps(), for the maps of these names.
void write_prefetch(KernelWriter& writer, const std::vector<std::string>& maps);
/// Adds a_origin and load_a, and gives the map's name.
std::string write_a_loader(KernelWriter& writer, const Gemm& gemm, int tile_rows, const Blocking& blocking,
                           bool paired = false);
/// The same for load_b, of weights whose columns are shuffled into runs of `run`.
std::string write_b_loader(KernelWriter& writer, const Gemm& gemm, int tile_columns, const Blocking& blocking, int run,
                           bool paired = false);

}  // namespace tenon
