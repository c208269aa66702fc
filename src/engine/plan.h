// A compiled model, as data. The runtime executes it without knowing any operator.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/signature.h"
#include "tenon/common.h"

namespace tenon {

/// Every buffer in the arena or among the constants starts on a multiple of this.
constexpr int64_t kBufferAlignment = 256;
/// What kernels assume of the caller's inputs and outputs.
constexpr int64_t kPortAlignment = 16;

/// A place in GPU memory.
struct Address {
  /// kFaults is a context's StepFault for each step of its program.
  enum class Space : uint8_t { kArena = 0, kConstants = 1, kInput = 2, kOutput = 3, kFaults = 4 };
  Space space = Space::kArena;
  int port = 0;  ///< Which input or output.
  Dim offset_bytes;
};

/// An integer argument of 4 or 8 bytes.
struct Scalar {
  Dim value;
  int bytes = 4;
};

/// The arguments of cuTensorMapEncodeTiled or, with `im2col`, cuTensorMapEncodeIm2col. Innermost axis first.
/// Never interleaved; out-of-bounds elements read as zero.
struct TensorMapRecipe {
  Address base;
  DType dtype = DType::kF16;
  bool round_to_tf32 = false;  ///< CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 in place of FLOAT32.
  std::vector<Dim> sizes;
  std::vector<Dim> strides_bytes;  ///< Of every axis but the innermost.
  std::vector<int> box;            ///< One per axis; for im2col, the channels per pixel and the pixels per column.
  std::vector<int> element_steps;  ///< One per axis.
  int swizzle_bytes = 0;           ///< 0, 32, 64 or 128.
  bool im2col = false;
  std::vector<int> lower_corner;  ///< im2col only: one per spatial axis.
  std::vector<int> upper_corner;
};

using Argument = std::variant<Address, Scalar, TensorMapRecipe>;

struct Kernel {
  std::string entry;
  Bytes image;  ///< A cubin, or PTX with its closing NUL.
  // Execution never reads the rest.
  Bytes source;       ///< The generated text, without the headers that it includes. A stripped engine has none.
  int registers = 0;  ///< These three are zero for PTX.
  int spill_bytes = 0;
  int static_shared_bytes = 0;
};

/// A tensor that a step reads or writes.
struct TensorInfo {
  int buffer = 0;  ///< Among its program's.
  DType dtype = DType::kF32;
  Shape shape;
  std::vector<int> writers;  ///< For one that is read, the earlier steps that wrote some of it.
};

/// An input, an output or a stretch of the arena. The parts of a concatenation share one.
struct BufferInfo {
  Address start;
  int64_t bytes = 0;  ///< For the largest shapes.
};

/// What `inspect` and `bench --layers` say of a step. Execution never reads it.
struct StepInfo {
  std::string name;                  ///< Such as "conv 3x3 64->64".
  std::string variant;               ///< Such as "wgmma 128x64 stages 4".
  std::vector<std::string> origins;  ///< The model's nodes that it holds.
  double flops = 0;                  ///< At the typical shape, as are the next two.
  double bytes = 0;
  double tuned_us = 0;               ///< Zero if it was not timed.
  std::string precision;             ///< What it multiplies in, or else stores, such as "fp16" or "int8".
  std::vector<std::string> remarks;  ///< Why it is not as quick as it might be.
  std::vector<TensorInfo> tensors;   ///< What it writes, then what it reads other than constants.
  std::string primitive;             ///< That of its first task, or "copy". The name starts with it.
  std::string method;                ///< How its kernel works, such as "wgmma". The variant starts with it.
  bool two_four = false;             ///< It skips the zeros of 2:4 weights, at twice the dense rate.
};

/// One kernel launch.
struct Step {
  int kernel = 0;
  std::array<Dim, 3> grid = {1, 1, 1};
  /// The step is skipped when this or the grid is zero, as with an empty tensor; what it waited for, its dependents
  /// then wait for.
  Dim work = 1;
  int threads = 0;
  int cluster = 1;  ///< Blocks per cluster, along x.
  int shared_bytes = 0;
  /// The kernel strides over its work, so the runtime lowers grid[0] until the GPU holds about all its blocks at once.
  bool persistent = false;
  std::vector<Argument> arguments;
  std::vector<int> dependencies;  ///< Earlier steps that must end first. Steps not so ordered may run side by side.
  StepInfo info;
};

/// Launches the steps from `first` up to `end`, which depend only on one another, after all that was launched before.
struct Segment {
  int first = 0;
  int end = 0;
};

/// Waits for all that was launched, then sets a symbol to the int64 at an address.
struct Readback {
  Address from;
  int symbol = 0;
};

/// Goes on at a later host step, or at the script's end, if `unless` is zero.
struct Skip {
  Dim unless;
  int target = 0;
};

/// Adds 1 to a symbol and goes back to an earlier host step. Nothing between the two sets that symbol, and loops lie
/// wholly inside one another or apart, so every script ends.
struct Repeat {
  int counter = 0;
  int target = 0;
};

/// They set only symbols that stand in no input's shape. A value outside a symbol's range fails the run.
using HostStep = std::variant<Segment, Readback, Assignment, Skip, Repeat>;

/// An output that is an input with more after its end along an inner axis, as a decoder's keys are. The two may share a
/// buffer that has room along that axis.
struct GrowingCache {
  int input = 0;
  int output = 0;
  int axis = 0;
  int room = 0;  ///< The symbol that is the buffer's size along the axis, or 0 where each has a dense one of its own.

  friend bool operator==(const GrowingCache&, const GrowingCache&) = default;
};

/// Something that a context can run: the network, or a stage around it.
struct Program {
  std::string name;
  Signature signature;
  int64_t arena_bytes = 0;  ///< Scratch memory, one arena per context, enough for the largest shapes.
  std::vector<Step> steps;
  /// What the host does in a run. If it is empty, the host launches all steps at once.
  std::vector<HostStep> script;
  std::vector<BufferInfo> buffers;  ///< Execution never reads them.
  /// Empty, or for each output the input that it may update in place, else -1.
  std::vector<int> updated_inputs;
  std::vector<GrowingCache> caches;
};

constexpr std::string_view kPreprocessProgram = "preprocess";

/// All that one kind of GPU needs.
struct Plan {
  /// NVRTC's name: "sm_86" runs on 8.6 to 8.9, "sm_90a" on 9.0 alone, and "compute_75" (PTX) on 7.5 and later.
  std::string arch;
  std::string tuned_on;    ///< The GPU's name, or empty if the cost model chose the kernels.
  int driver_version = 0;  ///< The oldest driver that loads the images, as cuDriverGetVersion counts.
  int shared_bytes = 0;    ///< The most that any step needs.
  /// Every kernel waits with griddepcontrol before it touches anything but constants, so it may start while the steps
  /// it depends on still run.
  bool dependent_launch = false;
  std::vector<Kernel> kernels;
  Bytes constants;
  std::vector<Program> programs;  ///< The network first.
};

}  // namespace tenon
