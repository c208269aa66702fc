// Recurrent layers. Their states are rounded to quarters, so that every step's sums stay exact.
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

Expr cell_input(int index) { return Expr::input(index, DType::kF32); }

/// It wraps around, so that no sum is too large to matter.
Expr in_quarters(const Expr& x) {
  const Expr whole = apply(ScalarOp::kFloor, x * x.like(16));
  return (whole - apply(ScalarOp::kFloor, whole * x.like(0.125)) * x.like(8) - x.like(4)) * x.like(0.25);
}

/// Every gate and state counts, each with another factor.
Recur::Phase mixing(int gates, int changing, int states) {
  Recur::Phase phase = {gates};
  for (int state = 0; state < changing; ++state) {
    Expr total = cell_input((state + 1) % states);
    for (int i = 0; i < 2 * gates; ++i) total = total + cell_input(states + i) * total.like((i + state) % 5 + 1);
    phase.next.push_back(in_quarters(total));
  }
  return phase;
}

struct RecurrentCase {
  Dim times, rows;
  int directions, units;
  std::vector<int> gates;
  int changing, states;
  bool reverse = false, has_lengths = false;
};

void draw_layer(Sketch& s, const RecurrentCase& layer) {
  Recur op = {.reverse = layer.reverse};
  int64_t width = 0;
  for (const int gates : layer.gates) {
    op.phases.push_back(mixing(gates, layer.changing, layer.states));
    width += int64_t{gates} * layer.units;
  }
  const ValueId lengths = layer.has_lengths ? s.input("lengths", DType::kI32, {layer.rows})
                                            : s.constant(tensor_from_integers(DType::kI64, {1}, std::array{INT64_MAX}));
  std::vector<ValueId> inputs = {s.weights({layer.directions, width, layer.units}),
                                 s.in({layer.times, layer.rows, layer.directions, width}), lengths};
  for (int state = 0; state < layer.states; ++state)
    inputs.push_back(s.in({state < layer.changing ? layer.rows : 1, layer.directions, layer.units}));
  s.out(s.add(op, inputs, s.dtype, {layer.times + layer.changing, layer.rows, layer.directions, layer.units}));
}

}  // namespace

std::vector<Case> recurrent_cases(DType dtype, Precision precision) {
  Cases cases(precision);
  cases.add("recurrent, of four gates both ways", dtype,
            [](Sketch& s) { draw_layer(s, {s.symbol("t", 0, 37, 99), s.symbol("n", 1, 9, 20), 2, 40, {4}, 2, 3}); });
  cases.add("recurrent, in two phases, backwards and with lengths", dtype,
            [](Sketch& s) { draw_layer(s, {4, 7, 1, 97, {2, 1}, 3, 3, true, true}); });
  cases.add("recurrent, of one unit", dtype, [](Sketch& s) { draw_layer(s, {3, 1, 1, 1, {1}, 1, 1}); });
  cases.add("recurrent, of no steps", dtype,
            [](Sketch& s) { draw_layer(s, {s.symbol("t", 0, 0, 9), 2, 2, 64, {3}, 1, 2}); });
  cases.add("recurrent, past one block's memory", dtype, [](Sketch& s) { draw_layer(s, {3, 2, 1, 256, {4}, 2, 2}); });
  cases.add("recurrent, at the largest size", dtype, [](Sketch& s) { draw_layer(s, {40, 19, 2, 509, {4}, 2, 5}); });
  // Racecheck needs minutes for the case above.
  cases.add("recurrent, as large for four steps", dtype, [](Sketch& s) { draw_layer(s, {4, 19, 2, 509, {4}, 2, 5}); });
  return cases.take();
}

}  // namespace tenon::testing
