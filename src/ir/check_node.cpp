// The rules of each primitive.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/frame_descriptor.h"
#include "ir/graph.h"
#include "ir/host_steps.h"
#include "ir/plugin_kernel.h"
#include "ir/sites.h"

namespace tenon {
namespace {

class Checker {
 public:
  Checker(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  void check() const {
    for (const auto* ids : {&node_.inputs, &node_.outputs})
      for (const ValueId id : *ids)
        if (id < 0 || id >= std::ssize(graph_.values)) fail(ErrorCode::kInvalidArgument, "there is no value {}", id);
    if (is_host_step(node_)) return check_host_step(graph_, node_);
    expect(node_.outputs.size() == 1, "one output");
    expect(y().rank() <= kMaxRank, "at most {} axes", kMaxRank);
    for_sampled_symbols([&](std::span<const int64_t> symbol_values) {
      const std::vector<int64_t> sizes = evaluate(y().shape, symbol_values);
      expect(std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return size >= 0; }), "no negative size");
      element_count(sizes);
    });
    std::visit(
        [this]<class T>(const T& op) {
          if constexpr (!kIsHostStep<T>) this->check(op);
        },
        node_.op);
  }

 private:
  const Value& x(size_t index = 0) const { return graph_[node_.inputs[index]]; }
  const Value& y() const { return graph_[node_.output()]; }

  template <class... Args>
  void expect(bool holds, fmt::format_string<Args...> what, Args&&... arguments) const {
    if (holds) return;
    const auto type = [&](ValueId id) {
      return format("{}{}", name_of(graph_[id].dtype), to_string(graph_[id].shape));
    };
    fail(ErrorCode::kInvalidArgument, "{} needs {}, but has ({}) -> {}", name_of(node_.op),
         format_packed(what, fmt::make_format_args(arguments...)), join(node_.inputs, ", ", type),
         join(node_.outputs, ", ", type));
  }

  /// For inequalities, which bounds alone often cannot prove: the symbols all least, all typical and all greatest.
  template <class Check>
  void for_sampled_symbols(Check check) const {
    std::vector<int64_t> values(graph_.symbols.size());
    for (const auto sample : {&Symbol::typical, &Symbol::min, &Symbol::max}) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = graph_.symbols[i].*sample;
      check(values);
    }
  }

  void expect_one_input() const { expect(node_.inputs.size() == 1, "one input"); }
  void expect_same_rank(const Value& input) const { expect(input.rank() == y().rank(), "tensors of one rank"); }
  void expect_axis(int axis) const { expect(axis >= 0 && axis < y().rank(), "an axis {}", axis); }

  void expect_ascending(const std::vector<int>& axes) const {
    for (size_t i = 0; i < axes.size(); ++i) {
      expect_axis(axes[i]);
      expect(i == 0 || axes[i - 1] < axes[i], "distinct ascending axes, not [{}]", join(axes, ", "));
    }
  }

  void expect_same_type() const {
    for (const ValueId id : node_.inputs) expect(graph_[id].dtype == y().dtype, "one element type");
  }

  void expect_same_computed_type() const {
    for (const ValueId id : node_.inputs)
      expect(computed_type(graph_[id].dtype) == computed_type(y().dtype), "one element type");
  }

  void expect_broadcast(const Value& input, int axes) const {
    expect_same_rank(input);
    for (int axis = 0; axis < axes; ++axis)
      expect(input.shape[axis] == 1 || input.shape[axis] == y().shape[axis], "sizes that broadcast on axis {}", axis);
  }

  void expect_two_inputs_and_bias() const {
    expect(node_.inputs.size() >= 2 && node_.inputs.size() <= 4, "two inputs, then at most a bias and a scale");
    if (node_.is_scaled_product()) {
      expect(is_8_bit_number(x(0).dtype) && x(1).dtype == (is_float(x(0).dtype) ? x(0).dtype : DType::kI8),
             "8-bit operands of one kind, with signed weights");
      const Value &bias = x(kBiasInput), &scale = x(kScaleInput);
      expect(computed_type(y().dtype) == DType::kF32 && bias.dtype == DType::kF32 && scale.dtype == DType::kF32 &&
                 scale.shape == bias.shape,
             "a float32 bias and scale of one shape, and a float output");
    } else {
      expect_same_computed_type();
    }
    expect_same_rank(x(0));
    expect_same_rank(x(1));
  }

  void expect_bias(const Dim& count) const {
    expect(!node_.bias() || x(kBiasInput).shape == Shape{count}, "a bias of the shape [{}]", count.to_string());
  }

  void expect_window(const Window& window) const {
    // With these bounds no position of a tap overflows 64 bits.
    constexpr int64_t kLargest = (int64_t{1} << 31) - 1;
    expect_same_rank(x());
    expect(y().rank() == std::ssize(window) + 2, "batch, channels and the window's {} axes", window.size());
    expect(x().shape[0] == y().shape[0], "one batch size");
    int64_t taps = 1;
    for (const WindowAxis& axis : window) {
      for (const int64_t number : {axis.size, axis.stride, axis.dilation})
        expect(number >= 1 && number <= kLargest, "a window size, stride and dilation from 1 to {}, not {}", kLargest,
               number);
      for (const Dim& pad : {axis.pad_before, axis.pad_after})
        expect(pad.typical() >= -kLargest && pad.typical() <= kLargest, "padding of at most {}", kLargest);
      taps *= axis.size;
      expect(taps <= kLargest, "a window of at most {} elements", kLargest);
    }
  }

  void check(const Map& op) const {
    expect(op.expr.type() == computed_type(y().dtype), "an output that can hold {}", name_of(op.expr.type()));
    for (const TapeStep& step : to_tape(op.expr)) {
      const Expr::Data& part = *step.expr;
      if (part.kind == Expr::Kind::kIndex) expect_axis(part.index);
      if (part.kind != Expr::Kind::kInput && part.kind != Expr::Kind::kFetch) continue;
      expect(part.index >= 0 && part.index < std::ssize(node_.inputs), "an input {}", part.index);
      const Value& input = x(part.index);
      expect(computed_type(input.dtype) == part.type, "{} as input {}", name_of(part.type), part.index);
      if (part.kind == Expr::Kind::kInput) {
        expect_broadcast(input, y().rank());
      } else {
        expect(std::ssize(part.operands) == input.rank(), "{} axes in input {}", part.operands.size(), part.index);
      }
    }
  }

  void check(const Reshape&) const {
    expect_one_input();
    expect_same_type();
    expect(product(x().shape) == product(y().shape), "the same number of elements on both sides");
  }

  void check(const Transpose& op) const {
    expect_one_input();
    expect_same_type();
    expect_same_rank(x());
    expect(std::ssize(op.perm) == y().rank(), "a permutation of its axes, not [{}]", join(op.perm, ", "));
    for (int axis = 0; axis < y().rank(); ++axis)
      expect(std::count(op.perm.begin(), op.perm.end(), axis) == 1, "a permutation of its axes, not [{}]",
             join(op.perm, ", "));
    for (int axis = 0; axis < y().rank(); ++axis)
      expect(y().shape[axis] == x().shape[op.perm[axis]], "the input's sizes, permuted");
  }

  void check(const Slice& op) const {
    expect_one_input();
    expect_same_type();
    expect_same_rank(x());
    expect(std::ssize(op.starts) == y().rank() && op.steps.size() == op.starts.size(), "a start and a step per axis");
    for (const int64_t step : op.steps) expect(step != 0, "steps other than zero");
    for_sampled_symbols([&](std::span<const int64_t> symbol_values) {
      const std::vector<int64_t> counts = evaluate(y().shape, symbol_values);
      if (element_count(counts) == 0) return;
      for (int axis = 0; axis < y().rank(); ++axis) {
        const int64_t first = op.starts[axis].evaluate(symbol_values), size = x().shape[axis].evaluate(symbol_values);
        const int64_t last = checked_add(first, checked_multiply(counts[axis] - 1, op.steps[axis]));
        expect(std::min(first, last) >= 0 && std::max(first, last) < size, "elements {} to {} on axis {}", first, last,
               axis);
      }
    });
  }

  void check(const Concat& op) const {
    expect(!node_.inputs.empty(), "an input");
    expect_same_type();
    expect_axis(op.axis);
    Dim total;
    for (const ValueId id : node_.inputs) {
      const Value& part = graph_[id];
      expect_same_rank(part);
      for (int axis = 0; axis < y().rank(); ++axis)
        expect(axis == op.axis || part.shape[axis] == y().shape[axis], "equal sizes on axis {}", axis);
      total = total + part.shape[op.axis];
    }
    expect(total == y().shape[op.axis], "an output of the size {} on axis {}", total.to_string(), op.axis);
  }

  void check(const Reduce& op) const {
    expect_one_input();
    const bool averages_steps =
        op.reduction == Reduction::kMean && is_8_bit_number(x().dtype) && computed_type(y().dtype) == DType::kF32;
    if (!averages_steps) expect_same_computed_type();
    expect_same_rank(x());
    expect(y().dtype != DType::kBool || op.reduction == Reduction::kMin || op.reduction == Reduction::kMax, "numbers");
    expect_ascending(op.axes);
    Shape shape = x().shape;
    for (const int axis : op.axes) shape[axis] = 1;
    expect(shape == y().shape, "an output of the shape {}", to_string(shape));
  }

  void check(const Pool& op) const {
    expect_one_input();
    expect_same_computed_type();
    expect(y().dtype != DType::kBool, "numbers");
    expect(op.reduction != Reduction::kMin && op.reduction != Reduction::kProduct, "a maximum, a sum or a mean");
    expect_window(op.window);
    expect(x().shape[1] == y().shape[1], "one channel count");
  }

  void check(const Conv& op) const {
    expect_two_inputs_and_bias();
    expect(is_float(y().dtype), "floats");
    expect_window(op.window);
    const Shape& weights = x(1).shape;
    expect(op.groups >= 1 && weights[0].is_multiple_of(op.groups), "filters that divide into {} groups", op.groups);
    expect(x().shape[1] == weights[1] * op.groups, "{} input channels for these weights",
           (weights[1] * op.groups).to_string());
    expect(y().shape[1] == weights[0], "one output channel per filter");
    for (size_t axis = 0; axis < op.window.size(); ++axis)
      expect(weights[axis + 2] == op.window[axis].size, "weights of the size {} on axis {}", op.window[axis].size,
             axis + 2);
    expect_bias(weights[0]);
  }

  void check(const MatMul&) const {
    expect_two_inputs_and_bias();
    expect(y().dtype != DType::kBool, "numbers");
    expect(y().rank() >= 2, "at least 2 axes");
    const int row = y().rank() - 2, column = row + 1;
    expect(x(0).shape[column] == x(1).shape[row], "as many columns on the left as rows on the right");
    expect_broadcast(x(0), row);
    expect_broadcast(x(1), row);
    expect(y().shape[row] == x(0).shape[row] && y().shape[column] == x(1).shape[column],
           "an output with the left's rows and the right's columns");
    expect_bias(y().shape[column]);
  }

  void check(const Norm& op) const {
    expect_one_input();
    expect_same_computed_type();
    expect(is_float(y().dtype), "floats");
    expect_ascending(op.axes);
    expect(x().shape == y().shape, "one shape");
  }

  void check(const Attention&) const {
    expect(node_.inputs.size() >= 3 && node_.inputs.size() <= 5,
           "queries, keys, values, and at most a mask and its spans");
    for (size_t input = 0; input < node_.inputs.size(); ++input)
      expect(computed_type(x(input).dtype) == (input == Attention::kSpans ? DType::kI32 : computed_type(y().dtype)),
             "floats of one type, and int32 spans");
    expect(computed_type(y().dtype) == DType::kF32, "float32 or narrower floats");
    expect(y().rank() == 4, "4 axes");
    for (const ValueId id : node_.inputs) expect_same_rank(graph_[id]);
    const Shape &out = y().shape, &keys = x(1).shape;
    const bool shares_heads = keys[1] == out[1] || (out[1].is_constant() && keys[1].is_constant() &&
                                                    keys[1].min() > 0 && out[1].is_multiple_of(keys[1].constant()));
    expect(x(0).shape == Shape{out[0], out[1], out[2], keys[3]} && keys[0] == out[0] && shares_heads &&
               x(2).shape == Shape{out[0], keys[1], keys[2], out[3]},
           "the shapes ([B, H, S, D], [B, H / G, T, D], [B, H / G, T, E]) -> [B, H, S, E]");
    if (!node_.mask()) return;
    const Value& mask = x(kMaskInput);
    expect_broadcast(mask, 3);
    expect(mask.shape[3] == 1 || mask.shape[3] == keys[2], "a mask with a column per key");
    if (!node_.spans()) return;
    expect_broadcast(x(Attention::kSpans), 3);
    expect(x(Attention::kSpans).shape[3] == 3, "spans of 3 columns");
  }

  void check(const Recur& op) const {
    const int states = static_cast<int>(node_.inputs.size()) - Recur::kFirstState;
    expect(!op.phases.empty() && op.changing() > 0 && op.changing() <= states,
           "a phase, and each state that it changes");
    int gates = 0;
    for (const Recur::Phase& phase : op.phases) {
      gates += phase.gates;
      expect(phase.gates > 0 && std::ssize(phase.next) == op.changing(), "gates and the same states in each phase");
      for (const Expr& next : phase.next)
        for (const TapeStep& step : to_tape(next)) {
          const Expr::Kind kind = step.expr->kind;
          expect(kind != Expr::Kind::kFetch && kind != Expr::Kind::kIndex && kind != Expr::Kind::kSize &&
                     (kind != Expr::Kind::kInput || step.expr->index < states + 2 * phase.gates),
                 "formulas of its states and gates alone");
        }
    }
    const Shape &out = y().shape, &sums = x(Recur::kSums).shape, &lengths = x(Recur::kLengths).shape;
    expect(y().rank() == 4 && (out[2] == 1 || out[2] == 2) && out[3].is_constant() && out[3].constant() > 0 &&
               sums == Shape{out[0] - op.changing(), out[1], out[2], out[3] * gates} &&
               x(Recur::kWeights).shape == Shape{out[2], sums[3], out[3]},
           "the shapes ([D, G * H, H], [T, B, D, G * H]) -> [T + K, B, D, H]");
    expect(is_integer(x(Recur::kLengths).dtype) && (lengths == Shape{1} || lengths == Shape{out[1]}),
           "integer lengths");
    for (int input = 0; input < std::ssize(node_.inputs); ++input) {
      expect(input == Recur::kLengths || computed_type(x(input).dtype) == DType::kF32, "float32 or narrower floats");
      const Shape& shape = x(input).shape;
      expect(input < Recur::kFirstState || shape == Shape{1, out[2], out[3]} || shape == Shape{out[1], out[2], out[3]},
             "states of the shape [B, D, H]");
    }
    expect(computed_type(y().dtype) == DType::kF32, "float32 or narrower floats");
  }

  void expect_same_sizes_beside(int axis, const Shape& shape) const {
    expect_axis(axis);
    expect(std::ssize(shape) == y().rank(), "tensors of one rank");
    for (int other = 0; other < y().rank(); ++other)
      expect(other == axis || shape[other] == y().shape[other], "equal sizes on axis {}", other);
  }

  void check(const Scan& op) const {
    expect_one_input();
    expect_same_computed_type();
    expect(y().dtype != DType::kBool, "numbers");
    expect(op.reduction != Reduction::kMean, "a sum, a product, a minimum or a maximum");
    expect_axis(op.axis);
    expect(x().shape == y().shape, "one shape");
  }

  void check(const Sort& op) const {
    expect_one_input();
    expect(y().dtype == DType::kI64, "an int64 output");
    expect_same_sizes_beside(op.axis, x().shape);
    for_sampled_symbols([&](std::span<const int64_t> symbol_values) {
      const int64_t length = x().shape[op.axis].evaluate(symbol_values), k = y().shape[op.axis].evaluate(symbol_values);
      expect(k <= std::max<int64_t>(length, 1), "at least {} elements on axis {}, not {}", k, op.axis, length);
    });
  }

  void check(const Scatter& op) const {
    expect(node_.inputs.size() == 3, "data, indices and updates");
    expect(is_integer(x(1).dtype), "integer indices");
    for (const size_t input : {0, 2})
      expect(computed_type(x(input).dtype) == computed_type(y().dtype), "data and updates of one element type");
    expect(op.reduction != Reduction::kMean, "a sum, a product, a minimum or a maximum");
    expect(y().dtype != DType::kBool || (op.reduction != Reduction::kSum && op.reduction != Reduction::kProduct),
           "numbers");
    expect(x().shape == y().shape, "an output of the data's shape");
    expect_same_rank(x(1));
    expect_same_rank(x(2));
    Shape shape = x(1).shape;
    for (int axis = 0; axis < y().rank(); ++axis) {
      if (shape[axis] == 1) shape[axis] = x(2).shape[axis];
      expect(x(2).shape[axis] == 1 || x(2).shape[axis] == shape[axis], "sizes that broadcast on axis {}", axis);
    }
    expect_same_sizes_beside(op.axis, shape);
  }

  void check(const Softmax& op) const {
    expect_one_input();
    expect_same_computed_type();
    expect(is_float(y().dtype), "floats");
    expect_axis(op.axis);
    expect(x().shape == y().shape, "one shape");
  }

  void check(const Resample& op) const {
    expect(node_.inputs.size() == 1, "one input");
    expect(y().rank() == 4 && (is_float(y().dtype) || y().dtype == DType::kU8), "an output of 4 axes, floats or uint8");
    const Dim& channels = y().shape[op.channels_last ? 3 : 1];
    expect(channels == 1 || channels == 3, "1 or 3 channels");
    expect(x().dtype == DType::kI64 && x().shape == Shape{y().shape[0], resample::kDescriptorWords},
           "a descriptor for each image");
  }

  void check(const Suppress& op) const {
    expect(node_.inputs.size() == 6, "six inputs");
    expect(y().dtype == DType::kI64 && y().rank() == 2, "an int64 output of 2 axes");
    const Dim& rows = y().shape[0];
    expect(is_float(x().dtype) && x().rank() == 3 && x().shape[0] == rows &&
               x().shape[2] == (op.coding == BoxCoding::kOriented ? 5 : 4),
           "a row of boxes for each row of the output");
    expect(is_float(x(1).dtype) && x(1).rank() == 3 && x(1).shape[0] == rows && x(1).shape[2].min() > 0,
           "scores for each position");
    expect(x(2).dtype == DType::kI32 && x(2).shape == Shape{rows, x(1).shape[1]}, "an int32 class for each position");
    for_sampled_symbols([&](std::span<const int64_t> symbol_values) {
      const int64_t boxes = x().shape[1].evaluate(symbol_values), length = x(1).shape[1].evaluate(symbol_values);
      expect(boxes > 0 ? length % boxes == 0 : length == 0, "as many positions for each box");
    });
    expect(x(3).rank() == 0 && x(4).rank() == 0 && x(5).rank() == 0, "three scalars");
    expect(op.most_candidates > 0, "room for a candidate");
  }

  void check(const PoolRegions& op) const {
    expect(node_.inputs.size() == 3 && x().rank() == 4 && y().rank() == 4, "images, boxes and the image of each box");
    expect(is_float(y().dtype) && computed_type(x().dtype) == computed_type(y().dtype) &&
               computed_type(x(1).dtype) == computed_type(y().dtype) && is_integer(x(2).dtype),
           "images and boxes of floats, and integers that name images");
    expect(x(1).shape == Shape{y().shape[0], 4} && x(2).shape == Shape{y().shape[0]} && x().shape[1] == y().shape[1],
           "a box and an image for each region, and all channels");
    expect(op.reduction == Reduction::kMean || op.reduction == Reduction::kMax, "a mean or a maximum");
    expect(op.samples >= 0 && op.samples <= PoolRegions::kMostSamples, "at most {} samples along a bin",
           PoolRegions::kMostSamples);
  }

  void check(const Custom& op) const {
    expect(node_.inputs.size() == op.kernel->inputs.size(), "{} inputs", op.kernel->inputs.size());
    for (size_t i = 0; i < node_.inputs.size(); ++i)
      expect(x(i).shape == op.kernel->inputs[i].shape, "the shapes that its kernel was set up for");
    expect(y().shape == op.kernel->result_shape(), "the output that its kernel writes");
  }

  void check(const Unpack& op) const {
    expect(node_.inputs.size() == 1 && x().dtype == DType::kU8 && x().rank() == 1, "a vector of bytes");
    expect(op.offset_bytes >= 0 && op.offset_bytes % 16 == 0 &&
               (product(y().shape) * size_of(op.stored) + op.offset_bytes).max() <= x().shape[0].min(),
           "an aligned place inside its input");
  }

  template <SparsePrimitive T>
  void check(const T& op) const {
    const std::string_view need = unmet_need(op, graph_, node_);
    expect(need.empty(), "{}", need);
  }

  const Graph& graph_;
  const Node& node_;
};

}  // namespace

void check_node(const Graph& graph, const Node& node) { Checker(graph, node).check(); }

}  // namespace tenon
