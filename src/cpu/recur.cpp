#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "cpu/compute.h"
#include "cpu/gemm.h"
#include "cpu/strided.h"

namespace tenon::cpu {
namespace {

/// Some rows of the batch in one direction, which depend on no others.
struct Strand {
  int64_t direction, first_row, rows;
};

class Recurrence {
 public:
  Recurrence(const Recur& op, const Call& call)
      : op_(op),
        call_(call),
        weights_(StridedView::transposed(convert(call.inputs[Recur::kWeights], DType::kF32), std::array{0, 2, 1})
                     .to_tensor()),
        sums_(convert(call.inputs[Recur::kSums], DType::kF32)),
        lengths_(to_integers(call.inputs[Recur::kLengths])),
        units_(call.shape[3]) {}

  void run(const Strand& strand, Tensor& y) const {
    std::vector<Tensor> states;
    for (const Tensor& given : call_.inputs.subspan(Recur::kFirstState))
      states.push_back(gather(convert(given, DType::kF32), strand, 0, 0));
    const int64_t times = sums_.shape()[0];
    for (int64_t step = 0; step < times; ++step) {
      const int64_t time = op_.reverse || strand.direction == 1 ? times - 1 - step : step;
      int first_gate = 0;
      for (const Recur::Phase& phase : op_.phases) {
        advance(phase, first_gate, strand, time, states);
        first_gate += phase.gates;
      }
      for (int64_t row = 0; row < strand.rows; ++row)
        if (is_running(strand, row, time)) put(states[0], row, strand, time, y);
    }
    for (int state = 0; state < op_.changing(); ++state)
      for (int64_t row = 0; row < strand.rows; ++row) put(states[state], row, strand, times + state, y);
  }

 private:
  /// Where a row's line starts in a tensor whose last axes are [B, D, any], and whose B may be 1.
  static int64_t line_of(const Tensor& tensor, const Strand& strand, int64_t time, int64_t row) {
    const auto sizes = std::span(tensor.shape()).last(3);
    return ((time * sizes[0] + (strand.first_row + row) % sizes[0]) * sizes[1] + strand.direction) * sizes[2];
  }

  Tensor gather(const Tensor& from, const Strand& strand, int64_t time, int gate) const {
    Tensor part = Tensor::uninitialized(DType::kF32, {strand.rows, units_});
    for (int64_t row = 0; row < strand.rows; ++row)
      std::copy_n(&from.elements<float>()[line_of(from, strand, time, row) + gate * units_], units_,
                  &part.elements<float>()[row * units_]);
    return part;
  }

  void put(const Tensor& state, int64_t row, const Strand& strand, int64_t time, Tensor& y) const {
    std::copy_n(&state.elements<float>()[row * units_], units_, &y.elements<float>()[line_of(y, strand, time, row)]);
  }

  bool is_running(const Strand& strand, int64_t row, int64_t time) const {
    return time < lengths_[(strand.first_row + row) % std::ssize(lengths_)];
  }

  void advance(const Recur::Phase& phase, int first_gate, const Strand& strand, int64_t time,
               std::vector<Tensor>& states) const {
    const int64_t width = weights_.shape()[2];
    std::vector<Tensor> inputs = states;
    for (int gate = first_gate; gate < first_gate + phase.gates; ++gate) {
      Tensor feedback(DType::kF32, {strand.rows, units_});
      multiply_add<float>({strand.rows, units_, units_, states[0].elements<float>().data(), units_,
                           &weights_.elements<float>()[(strand.direction * width + gate) * units_], width,
                           feedback.elements<float>().data(), units_});
      inputs.insert(inputs.end(), {gather(sums_, strand, time, gate), feedback});
    }
    for (size_t state = 0; state < phase.next.size(); ++state) {
      states[state] = compute(Map{phase.next[state]}, {inputs, DType::kF32, {strand.rows, units_}});
      for (int64_t row = 0; row < strand.rows; ++row)
        if (!is_running(strand, row, time))
          std::copy_n(&inputs[state].elements<float>()[row * units_], units_,
                      &states[state].elements<float>()[row * units_]);
    }
  }

  const Recur& op_;
  const Call& call_;
  const Tensor weights_;  ///< [D, H, G * H].
  const Tensor sums_;
  const std::vector<int64_t> lengths_;
  const int64_t units_;
};

}  // namespace

Tensor compute(const Recur& op, const Call& call) {
  constexpr int64_t kRowsInStrand = 16;
  Tensor y(DType::kF32, call.shape);
  const Recurrence recurrence(op, call);
  const int64_t rows = call.shape[1], directions = call.shape[2];
  parallel_for(ceil_div(rows, kRowsInStrand) * directions, [&](int64_t item) {
    const int64_t first_row = item / directions * kRowsInStrand;
    recurrence.run({item % directions, first_row, std::min(kRowsInStrand, rows - first_row)}, y);
  });
  return y;
}

}  // namespace tenon::cpu
