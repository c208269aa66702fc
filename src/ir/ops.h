// The primitives. Shapes are logical and row-major, with ONNX's axis order: how a tensor lies in GPU memory is the
// compiler's business. Float inputs and outputs of one node may be stored in different float types unless a primitive
// says otherwise: it computes in the computed type and rounds once, on storing.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/dim.h"
#include "ir/expr.h"

namespace tenon {

/// y[i] = expr. An input that `expr` reads by kInput has y's rank, and each of its sizes is y's or the constant 1.
/// An input read only by kFetch has any shape. With no inputs it generates a tensor.
struct Map {
  Expr expr;
};

/// The same elements in the same row-major order under the output's shape. Keeps the element type.
struct Reshape {};

/// Output axis i is input axis perm[i]. Keeps the element type.
struct Transpose {
  std::vector<int> perm;
};

/// y[i...] = x[starts + i * steps], one entry per axis, always in bounds. Steps may be negative. Keeps the element
/// type.
struct Slice {
  std::vector<Dim> starts;
  std::vector<int64_t> steps;
};

/// The inputs side by side along `axis`. All have the output's element type.
struct Concat {
  int axis = 0;
};

enum class Reduction : uint8_t { kSum, kMean, kProduct, kMin, kMax };

/// Reduces `axes` (ascending) to size 1. Over nothing it gives the identity: 0, 1, or the type's extreme (an infinity
/// for floats). Bools take kMin and kMax only. A mean of 8-bit numbers may give floats.
struct Reduce {
  Reduction reduction = Reduction::kSum;
  std::vector<int> axes;
};

/// One spatial axis of a sliding window: tap t of output o reads input o * stride - pad_before + t * dilation.
/// The output's shape gives the number of outputs.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad_before;
  Dim pad_after;
};
using Window = std::vector<WindowAxis>;

/// x[N, C, spatial...] -> y[N, C, spatial...] over the taps that fall inside x: kMax, kSum or kMean.
/// With `count_padding`, a mean divides by the taps inside x or its padding.
struct Pool {
  Reduction reduction = Reduction::kMax;
  Window window;
  bool count_padding = false;
};

/// How a convolution or matrix product may round its two float32 operands. Sums are always float32.
/// The CPU backend always multiplies exactly.
enum class Multiply : uint8_t { kExact, kTf32, kF16, kBF16 };

// A convolution or a matrix product is *scaled* if it has a fourth input, a float32 constant of the bias's shape. Its
// operands are then int8 or uint8 with int8 weights, or both float8; all but the first input are constants; and
// y = sum * scale + bias is a float. Integer sums are exact.

/// x[N, C, spatial...], w[K, C / groups, window...] and optionally bias[K] -> y[N, K, spatial...]. Padding is zero.
struct Conv {
  Window window;
  int64_t groups = 1;
  Multiply multiply = Multiply::kExact;
};

/// a[batch..., M, K], b[batch..., K, N] and optionally bias[N] -> y[batch..., M, N]. a, b and y have one rank, at
/// least 2, and a batch size of a or b is y's or the constant 1. Floats or integers.
struct MatMul {
  Multiply multiply = Multiply::kExact;
};

/// Softmax along one axis, or its logarithm.
struct Softmax {
  int axis = 0;
  bool log = false;
};

/// Running totals along one axis: y[i] combines x[0] to x[i], or with `exclusive` to x[i - 1], starting from the
/// identity. With `reverse` they run from the other end. Any reduction but kMean, on numbers.
struct Scan {
  int axis = 0;
  Reduction reduction = Reduction::kSum;
  bool exclusive = false;
  bool reverse = false;
};

/// The int64 positions along `axis` of the first k elements in sorted order, where k is the output's size there. Equal
/// elements keep their order. NaN is greater than every number, or with `nan_is_least` less. k is at most the input's
/// size, except that an empty axis may give one position, 0.
struct Sort {
  int axis = 0;
  bool descending = false;
  bool nan_is_least = false;
};

/// data, indices, updates -> y: a copy of data in which, for each position p of the updates, updates[p] has gone to p
/// with indices[p] as its place along `axis`. Indices and updates have y's rank and broadcast together, to y's sizes on
/// the other axes. An index is any integer: a negative one counts from the end, and one out of range drops its update.
/// Without a `reduction` (any but kMean; for bools kMin or kMax) an update replaces the element, and the last one wins.
struct Scatter {
  int axis = 0;
  std::optional<Reduction> reduction;
  bool needs_valid_indices = false;  ///< An index out of range also fails the run.
};

/// Crops, letterboxes or warps 8-bit images of any sizes and formats, and normalises them. The one input is
/// int64[N, 20], with a descriptor in each row (base/frame_descriptor.h) that gives an image's address, size, pitch and
/// format, how it is sampled, and each channel's scale and shift.
///
/// The addresses are trusted, so no operator of a model may lower to this primitive: only the pipeline writes
/// descriptors. A row of zeros reads nothing and gives zeros.
///
/// y[N, C, H, W], or y[N, H, W, C], is a float type or uint8. C is 1 or 3. resample_math.h has the arithmetic.
struct Resample {
  bool channels_last = false;
};

/// y = (x - mean) / sqrt(variance + epsilon) over `axes` (ascending), where the variance is the mean of (x - mean)^2.
/// Without `center`, y = x / sqrt(mean(x^2) + epsilon). A scale and a shift are a Map that follows.
struct Norm {
  std::vector<int> axes;
  double epsilon = 0;
  bool center = true;
};

/// q[B, H, S, D], k[B, H, T, D], v[B, H, T, E] and optionally mask[B, H, S, T], any size of which may be the constant 1
/// -> y[B, H, S, E] = softmax(scale * q k^T + mask) v. The scores are float32 whatever the operands are stored in, and
/// the mask may hold any float32, -infinity and the lowest finite one included. With T = 0, y is zero.
/// A row whose scores are all -infinity gives NaN, as Softmax does, or zero with `zero_masked_rows`.
/// `multiply` also says how the softmax's weights may be rounded.
///
/// k and v may have a G-th as many heads, of which each then serves G adjacent ones of q.
/// After the mask may come its *spans*, which only save work: int32, in its shape but with 3 columns. They are a row's
/// first key that can have a weight, the end of such keys, and whether the mask is zero all the way between.
struct Attention {
  double scale = 1;
  Multiply multiply = Multiply::kExact;
  bool zero_masked_rows = false;

  static constexpr int kSpans = 4;
};

/// weights[D, G * H, H], sums[T, B, D, G * H], lengths[B], then states[B, D, H]... -> y[T + K, B, D, H]: a recurrent
/// layer of H units with G gates each, in one direction or two. The B of the lengths and of a state may be the constant
/// 1. A step goes through the phases, which take the gates in order. A gate's *feedback* is its rows of the weights
/// times the first state. y has the first state after each step, and then the last value of the K states that change.
/// At the times from its length on, a row keeps its states and shows zeros.
struct Recur {
  struct Phase {
    int gates = 1;
    /// The first K states, from the inputs: each state, then the sum and the feedback of each of this phase's gates.
    std::vector<Expr> next;
  };
  std::vector<Phase> phases;
  bool reverse = false;  ///< The first direction goes from the last time to the first, as a second always does.
  Multiply multiply = Multiply::kExact;

  static constexpr int kWeights = 0, kSums = 1, kLengths = 2, kFirstState = 3;
  int changing() const { return static_cast<int>(phases.front().next.size()); }
};

enum class BoxCoding : uint8_t {
  kCorners,   ///< Two opposite corners.
  kCenter,    ///< The centre, then the size.
  kOriented,  ///< The centre, the size, and an angle in radians.
};

/// Non-maximum suppression in each row, as suppress_math.h computes it. The inputs are:
///   boxes    float[R, M, 4], or 5 if oriented. N is a multiple of M, and each box serves N / M positions in turn.
///   scores   float[R, N, C]: a position's score is the one of its class, or the last if there is none.
///   classes  int32[R, N]: a position whose class is negative is no candidate.
///   overlap, most, agnostic: scalars of any type.
/// The best `most_candidates` are taken in order: by falling score, NaN last, then by position. One is dropped if it
/// shares more than `overlap` with one kept before (if oriented, with any taken before) that has its class or, unless
/// `agnostic` is zero, any class. A row of the int64 y[R, K] has the positions of the first `most` kept, then -1.
struct Suppress {
  BoxCoding coding = BoxCoding::kCorners;
  int64_t most_candidates = INT32_MAX;
};

/// x[N, C, H, W], boxes[R, 4], images[R] -> y[R, C, bins down, bins across]: RoiAlign, as region_math.h computes it. A
/// box is (left, top, right, bottom) in the image that an integer names. That counts from the end if it is negative,
/// and fails the run if it is out of range.
struct PoolRegions {
  /// kMean of a bin's bilinear samples, or kMax of their weighted corners.
  Reduction reduction = Reduction::kMean;
  int64_t samples = 0;  ///< Along each side of a bin. With 0, one for each pixel or part of one.
  double scale = 1;     ///< From the boxes' units to pixels.
  bool centred =
      false;  ///< A pixel's value lies at its centre. Otherwise at its corner, and no box is smaller than it.

  static constexpr int64_t kMostSamples = 256;
};

struct PluginKernel;

/// Launches a user's CUDA kernel (ir/plugin_kernel.h) on the node's inputs. y is the kernel's output or, if it has
/// several, a uint8 vector that holds them all.
struct Custom {
  std::shared_ptr<const PluginKernel> kernel;
};

/// The dense tensor of `stored` elements, in y's shape, that starts `offset_bytes` (a multiple of 16) into a Custom's
/// uint8 vector.
struct Unpack {
  DType stored = DType::kF32;
  int64_t offset_bytes = 0;
};

// The next five make up sparse tensors (sparse_builder.h). A *cell* is the int32 row-major number of a place in a batch
// of 3-D grids, and a negative one stands for none. A set of cells is a uint64[W] *bitmap* with its int32[W] *ranks*,
// the running total of its words' set bits. The set's cells, in ascending order, number the rows of its tensors.
//
// Such a tensor has room for more rows than a run uses. Where a primitive takes an int32[1] *count*, its rows from that
// one on are unspecified, as is all that a Map makes of them by kInput. Only a Fetch can select them away.

/// A window between two grids: tap t of the cell o in `from` reaches o * stride - pad_before + t * dilation in `to`.
/// If `transposed`, it reaches the cell that would reach o by that rule. Taps are numbered row-major.
struct GridWindow {
  std::array<int64_t, 3> from = {1, 1, 1};
  std::array<int64_t, 3> to = {1, 1, 1};
  Window window = Window(3);
  bool transposed = false;
};

/// cells[N] -> the bitmap of every cell that their taps reach, as far as it has room for them.
struct MarkCells {
  GridWindow reach;
};

/// bitmap, ranks -> int32[R]: the set's first cells, then -1.
struct ListCells {};

/// cells[R], count, bitmap, ranks -> int32[R, taps rounded up to a multiple of 4]: the row in the set that each tap of
/// each cell reaches, or -1. With `summary` it gives uint32[R] instead: a key that is alike for cells with like taps,
/// and is zero for a cell with none and from the count on.
struct FindNeighbours {
  GridWindow reach;
  bool summary = false;
};

/// groups int32[N] -> int32[G, K]: for each number below G, the first K positions that hold it, then -1.
struct GroupPositions {};

/// x[N, C], w[K, taps, C], bias[K], neighbours as above, order int32[R], count and optionally scale[K]
/// -> y[R, K], where y[r] = bias + the sum of w[:, t] x[neighbours[r, t]] over the taps that name a row of x.
/// The first `count` of `order` are the rows below the count, with like rows together. The weights, the bias and the
/// scale are constants; with a scale it is a scaled product of int8 operands.
struct SparseConv {
  Multiply multiply = Multiply::kExact;
  int64_t typical_count = 0;  ///< For the cost model and the tuner.
  /// If both are set, it may become a scaled product: the largest magnitudes of x, and of each filter.
  double input_range = 0;
  std::vector<double> weight_ranges;
};

/// x[N, C], weights[N, K], terms int32[T], runs int32[R, 4] -> y[R, C]: weighted sums of x's rows, whose products are
/// never stored. The term n * K + k stands for weights[n, k] * x[n], and any other number for zero. A run is (row,
/// begin, end, unused), and makes that row of y the sum of the terms from `begin` to `end`, as far as they exist. The
/// runs name each row once, in any order: it is quickest with the longest first, and those that share rows of x
/// together.
struct SumRuns {};

// The next four are host steps: they set symbols that stand in no input's shape, each within its range or the run
// fails. Later nodes may use those symbols without reading any output, so a host step is never dropped, and no node
// moves up past one. A body has a prefix of its graph's symbols; those that it sets mean nothing outside it.
//
// Where one value is handed over as another, each size of the second is the first's, or a symbol that this sets.

struct Graph;

/// Sets `symbol` to an int64 scalar, which it also gives.
struct Measure {
  int symbol = 0;
};

/// Sets `symbol` to `value`. It has no input, so the host waits for nothing, and no node may read its int64 scalar.
/// With a symbol whose range is 0..0, it checks sizes (base/size_faults.h).
struct Derive {
  int symbol = 0;
  Dim value;
};

/// Runs one body, by whether `condition` is other than zero, and hands its outputs over as the node's. The node's
/// inputs are those of `if_true`, then those of `if_false`.
struct If {
  Dim condition;
  std::shared_ptr<const Graph> if_true;
  std::shared_ptr<const Graph> if_false;
};

/// Runs `body` with the symbol `iteration` at 0, 1, 2..., `limit` times or until `again` is zero after a run; then sets
/// the symbol `count` to the number of runs. The node's inputs are the body's. The first `carried` are handed over to
/// it, and later its first `carried` outputs in their place, and last come out of the node. Its other outputs have one
/// shape throughout, and come out stacked along a new first axis.
struct Loop {
  std::shared_ptr<const Graph> body;
  int carried = 0;
  Dim limit;
  Dim again = 1;
  int iteration = 0;
  int count = 0;
};

template <class T>
constexpr bool kIsHostStep =
    std::is_same_v<T, Measure> || std::is_same_v<T, Derive> || std::is_same_v<T, If> || std::is_same_v<T, Loop>;

using Op = std::variant<Map, Reshape, Transpose, Slice, Concat, Reduce, Pool, Conv, MatMul, Softmax, Resample, Norm,
                        Attention, Recur, Scan, Sort, Scatter, Suppress, PoolRegions, Custom, Unpack, MarkCells,
                        ListCells, FindNeighbours, GroupPositions, SparseConv, SumRuns, Measure, Derive, If, Loop>;

/// The places of a Conv's or a MatMul's bias and scale, and of an Attention's mask.
constexpr int kBiasInput = 2, kScaleInput = 3, kMaskInput = 3;

/// The places of a primitive's bias, scale, mask and spans, for those that are among its inputs.
struct InputRoles {
  std::optional<int> bias;
  std::optional<int> scale;
  std::optional<int> mask;
  std::optional<int> spans;
};
InputRoles input_roles(const Op& op, size_t input_count);

/// "map", "conv" and so on.
std::string_view name_of(const Op& op);
/// Such as "axis=1". It leaves out bodies.
std::string settings_of(const Op& op);

}  // namespace tenon
