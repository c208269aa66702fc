// Windows, Fourier transforms and mel filters. Tables are worked out in float64 and rounded once.
#include <numbers>

#include "onnx/data_sizes.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

Expr real(const Expr& x) { return cast(x, DType::kF64); }
Expr real(double x) { return Expr::constant(DType::kF64, x); }
Expr full_turns(const Expr& turns) { return turns * real(2 * std::numbers::pi); }

ValueId table(Lowering& n, std::vector<ValueId> inputs, Shape shape, const Expr& element) {
  const DType dtype = to_dtype(n.integer("output_datatype", 1));
  return n.map(std::move(inputs), dtype, std::move(shape), cast(element, dtype));
}

/// a - b * cos(x) + c * cos(2x), over one period.
void cosine_window(Lowering& n, double a, double b, double c) {
  const Dim size = size_at(n, to_scalar(n, n.input(0))), period = n.flag("periodic", true) ? size : size - 1;
  const Expr x = full_turns(real(Expr::index(0)) / real(Expr::size(period)));
  const Expr curve = real(a) - real(b) * apply(ScalarOp::kCos, x) + real(c) * apply(ScalarOp::kCos, x + x);
  n.set_output(table(n, {}, {size}, curve));
}

void lower_hann_window(Lowering& n) { cosine_window(n, 0.5, 0.5, 0); }
void lower_blackman_window(Lowering& n) { cosine_window(n, 0.42, 0.5, 0.08); }
void lower_hamming_window(Lowering& n) {
  if (n.opset() < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
  cosine_window(n, n.real("alpha", 0.54F), n.real("beta", 0.46F), 0);
}

/// x[..., samples, 1 or 2 parts] -> y[..., bins, parts], as a product with the transform's matrix. The samples are cut
/// or padded with zeros to `length`. An inverse that is one-sided takes half a spectrum and gives a real signal.
ValueId fourier(Lowering& n, ValueId x, const Dim& length, bool inverse, bool one_sided) {
  const int rank = n.rank(x);
  require(length.min() > 0, "the transform's length must be positive");
  require(n.shape(x).back() == 1 || n.shape(x).back() == 2, "the last axis of {} should be 1 (real) or 2 (complex)",
          to_string(n.shape(x)));
  const Dim half = floor_div(length, 2) + 1;
  const bool to_real = inverse && one_sided;
  x = n.slice(x, rank - 2, 0, min(n.shape(x)[rank - 2], to_real ? half : length));
  const Shape outer = sub_shape(n.shape(x), 0, rank - 2), from = sub_shape(n.shape(x), rank - 2);
  const Shape to = {one_sided && !inverse ? half : length, to_real ? 1 : 2};

  const Expr sample = Expr::index(0), size = Expr::size(length);
  const Expr turns = real(apply(ScalarOp::kRemainder, sample * Expr::index(2), size)) / real(size);
  // An imaginary part is a real one a quarter of a turn on.
  const Expr quarters = real(Expr::index(1) - Expr::index(3)) * real(0.25);
  Expr entry = apply(ScalarOp::kCos, full_turns((inverse ? turns : -turns) + quarters));
  // Each bin also stands for its mirror image, unless it is its own.
  if (to_real)
    entry = select(equal(apply(ScalarOp::kRemainder, sample + sample, size), sample.like(0)), entry, entry + entry);
  if (inverse) entry = entry / real(size);
  const DType wide = computed_type(n.dtype(x));
  const ValueId matrix = n.reshape(n.map({}, wide, joined(from, to), cast(entry, wide)), {product(from), product(to)});
  return n.reshape(n.matmul(n.reshape(x, {product(outer), product(from)}), matrix), joined(outer, to));
}

void lower_dft(Lowering& n) {
  const ValueId x = n.input(0);
  const int rank = static_cast<int>(shape_of_rank(n, x, 2).size());
  const int64_t given = n.opset() < 20   ? n.integer("axis", 1)
                        : n.has_input(2) ? n.known_dim(n.input(2)).constant()
                                         : -2;
  const int axis = to_axis(given, rank);
  require(axis != rank - 1, "the last axis holds the real and imaginary parts, and cannot be transformed");
  const bool inverse = n.flag("inverse"), one_sided = n.flag("onesided");
  const Dim size = n.shape(x)[axis];
  const Dim length = n.has_input(1) ? n.known_dim(n.input(1)) : inverse && one_sided ? 2 * (size - 1) : size;
  std::vector<int> perm = axis_range(0, rank);
  std::swap(perm[axis], perm[rank - 2]);
  n.set_output(n.transpose(fourier(n, n.transpose(x, perm), length, inverse, one_sided), perm));
}

void lower_stft(Lowering& n) {
  const ValueId x = n.rank(n.input(0)) == 2 ? insert_axis(n, n.input(0), 2) : n.input(0);
  const Shape shape = shape_of_rank(n, x, 3, 3);
  const Dim step = n.known_dim(n.input(1));
  const Dim length = n.has_input(3)   ? n.known_dim(n.input(3))
                     : n.has_input(2) ? product(n.shape(n.input(2)))
                                      : shape[1];
  require(step.min() > 0, "frame_step must be positive");
  const Expr at = Expr::index(1) * Expr::size(step) + Expr::index(2);
  ValueId frames = n.map({x}, n.dtype(x), {shape[0], floor_div(shape[1] - length, step) + 1, length, shape[2]},
                         Expr::fetch(0, n.dtype(x), {Expr::index(0), at, Expr::index(3)}));
  if (n.has_input(2)) frames = combine(n, ScalarOp::kMultiply, frames, along_axis(n, n.input(2), 2, 4));
  n.set_output(fourier(n, frames, length, false, n.flag("onesided", true)));
}

/// Triangles whose corners are spaced evenly in mels, each rounded down to a bin.
void lower_mel_weight_matrix(Lowering& n) {
  const Dim filters = n.known_dim(n.input(0)), length = n.known_dim(n.input(1));
  std::vector<ValueId> inputs;
  for (const int input : {2, 3, 4}) inputs.push_back(with_rank(n, to_scalar(n, n.input(input)), 2));
  const auto number = [&](int i) { return real(Expr::input(i, n.dtype(inputs[i]))); };
  const Expr knee = real(700);
  const Expr low = apply(ScalarOp::kLog1p, number(1) / knee), high = apply(ScalarOp::kLog1p, number(2) / knee);
  const auto corner = [&](int step) {
    const Expr mels = low + (high - low) * (real(Expr::index(1)) + real(step)) / real(Expr::size(filters + 2));
    return floor(real(Expr::size(length + 1)) * knee * apply(ScalarOp::kExpm1, mels) / number(0));
  };
  const Expr bin = real(Expr::index(0)), peak = corner(1), foot = select(bin < peak, corner(0), corner(2));
  const Expr slope = select(equal(foot, peak), real(0), max((bin - foot) / (peak - foot), real(0)));
  n.set_output(table(n, inputs, {floor_div(length, 2) + 1, filters}, select(equal(bin, peak), real(1), slope)));
}

}  // namespace

Operators signal_operators() {
  static constexpr std::string_view kMatrix = "A matrix product, so time and memory grow with the length squared.";
  static constexpr Operator kRows[] = {
      {"BlackmanWindow", 17, lower_blackman_window},    {"DFT", 17, lower_dft, kMatrix},
      {"HammingWindow", 17, lower_hamming_window},      {"HannWindow", 17, lower_hann_window},
      {"MelWeightMatrix", 17, lower_mel_weight_matrix}, {"STFT", 17, lower_stft, kMatrix},
  };
  return kRows;
}

}  // namespace tenon::onnx
