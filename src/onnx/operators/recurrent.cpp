// RNN, GRU and LSTM.
#include <cctype>

#include "onnx/host_steps.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

using Activation = std::function<Expr(const Expr&)>;
using States = std::vector<ValueId>;

/// `alpha` and `beta` give the next unused parameter, or the default passed to them.
Activation activation_named(std::string name, const std::function<double(float)>& alpha,
                            const std::function<double(float)>& beta) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "relu") return relu;
  if (name == "softsign") return softsign;
  if (name == "softplus") return softplus;
  if (name == "tanh") return [](const Expr& x) { return apply(ScalarOp::kTanh, x); };
  if (name == "sigmoid") return [](const Expr& x) { return apply(ScalarOp::kSigmoid, x); };
  if (name == "elu") return [a = alpha(1)](const Expr& x) { return elu(x, a); };
  if (name == "leakyrelu") return [a = alpha(0.01F)](const Expr& x) { return leaky_relu(x, x.like(a)); };
  if (name == "thresholdedrelu") return [a = alpha(1)](const Expr& x) { return thresholded_relu(x, a); };
  if (name == "hardsigmoid") return [a = alpha(0.2F), b = beta(0.5F)](const Expr& x) { return hard_sigmoid(x, a, b); };
  if (name == "affine") return [a = alpha(1), b = beta(0)](const Expr& x) { return x * x.like(a) + x.like(b); };
  if (name == "scaledtanh")
    return [a = alpha(1), b = beta(1)](const Expr& x) { return x.like(a) * apply(ScalarOp::kTanh, x * x.like(b)); };
  fail(ErrorCode::kUnsupported, "{} is not an activation that ONNX defines", quote(name));
}

std::vector<Activation> read_activations(Lowering& n, const std::vector<std::string>& defaults, int directions) {
  std::vector<std::string> names = n.attribute<std::vector<std::string>>("activations").value_or(defaults);
  if (names.size() == defaults.size() && directions == 2)
    for (size_t i = 0; i < defaults.size(); ++i) names.push_back(names[i]);
  require(names.size() >= directions * defaults.size(), "it has {} activations, but needs {}", names.size(),
          directions * defaults.size());
  const auto parameters = [&](std::string_view name) -> std::function<double(float)> {
    return [list = n.attribute<std::vector<double>>(name).value_or(std::vector<double>()),
            used = size_t{0}](float fallback) mutable { return used < list.size() ? list[used++] : fallback; };
  };
  const auto alpha = parameters("activation_alpha"), beta = parameters("activation_beta");
  std::vector<Activation> activations;
  activations.reserve(names.size());
  for (const std::string& name : names) activations.push_back(activation_named(name, alpha, beta));
  return activations;
}

/// One direction of a layer.
struct Cell {
  Lowering& n;
  int direction;
  Dim hidden;
  ValueId recurrence;  ///< [hidden, gates * hidden].
  ValueId bias;        ///< The recurrence's.
  std::span<const Activation> activations;
  std::optional<double> clip;

  ValueId gates(ValueId x, int first, int count = 1) const {
    return n.slice(x, n.rank(x) - 1, hidden * first, hidden * count);
  }
  /// What the hidden state `h` adds to some of the gates.
  ValueId feedback(ValueId h, int first, int count) const {
    return n.matmul(h, gates(recurrence, first, count), gates(bias, first, count));
  }
  Expr activate(int which, const Expr& x) const {
    return activations[which](clip ? min(max(x, x.like(-*clip)), x.like(*clip)) : x);
  }
};

/// The next states, from what the input adds to the gates at this step.
using Step = States (*)(const Cell&, ValueId, const States&);

States rnn_step(const Cell& cell, ValueId input, const States& states) {
  return {cell.n.elementwise({input, cell.feedback(states[0], 0, 1)},
                             [&](Exprs e) { return cell.activate(0, e[0] + e[1]); })};
}

States gru_step(const Cell& cell, ValueId input, const States& states) {
  Lowering& n = cell.n;
  const ValueId h = states[0];
  const ValueId both = n.elementwise({cell.gates(input, 0, 2), cell.feedback(h, 0, 2)},
                                     [&](Exprs e) { return cell.activate(0, e[0] + e[1]); });
  const ValueId update = cell.gates(both, 0), reset = cell.gates(both, 1);
  const ValueId recalled = n.flag("linear_before_reset")
                               ? combine(n, ScalarOp::kMultiply, reset, cell.feedback(h, 2, 1))
                               : cell.feedback(combine(n, ScalarOp::kMultiply, reset, h), 2, 1);
  return {n.elementwise({h, update, cell.gates(input, 2), recalled},
                        [&](Exprs e) { return (e[1].like(1) - e[1]) * cell.activate(1, e[2] + e[3]) + e[1] * e[0]; })};
}

/// ONNX orders the gates input, output, forget, cell.
States lstm_step(const Cell& cell, ValueId input, const States& states) {
  Lowering& n = cell.n;
  const ValueId sums = combine(n, ScalarOp::kAdd, input, cell.feedback(states[0], 0, 4));
  const auto gate = [&](int which, ValueId memory) {
    if (!n.has_input(7)) return cell.gates(sums, which);
    const ValueId peephole = cell.gates(n.slice(n.input(7), 0, cell.direction, 1), which);
    return n.elementwise({cell.gates(sums, which), peephole, memory}, [](Exprs e) { return e[0] + e[1] * e[2]; });
  };
  const ValueId memory =
      n.elementwise({states[1], gate(0, states[1]), gate(2, states[1]), cell.gates(sums, 3)}, [&](Exprs e) {
        const Expr admitted = cell.activate(0, e[1]);
        const Expr kept = n.flag("input_forget") ? admitted.like(1) - admitted : cell.activate(0, e[2]);
        return kept * e[0] + admitted * cell.activate(1, e[3]);
      });
  const auto shown = [&](Exprs e) { return cell.activate(0, e[0]) * cell.activations[2](e[1]); };
  return {n.elementwise({gate(1, memory), memory}, shown), memory};
}

/// The states after time `t`, then what the layer shows. Past the end of its sequence, a row keeps its states and shows
/// zeros.
States advance(const Cell& cell, Step step, ValueId input, const Dim& t, const States& states) {
  Lowering& n = cell.n;
  States next = step(cell, input, states);
  next.push_back(next[0]);
  if (!n.has_input(4)) return next;
  const ValueId lengths = along_axis(n, n.input(4), 0, 2);
  for (size_t which = 0; which < next.size(); ++which) {
    const ValueId ended = which < states.size() ? states[which] : filled(n, n.dtype(next[0]), {}, 0);
    next[which] = n.elementwise({next[which], ended, lengths},
                                [&](Exprs e) { return select(Expr::size(t) < cast(e[2], DType::kI64), e[0], e[1]); });
  }
  return next;
}

/// What the layer shows at each time, stacked.
ValueId run_through(const Cell& cell, Step step, ValueId inputs, bool backwards, States& states) {
  // Unrolled, the steps are one CUDA graph, which runs faster and builds slower.
  constexpr int64_t kMostUnrolled = 256;
  Lowering& n = cell.n;
  const Dim length = n.shape(inputs)[0];
  const auto time_of = [&](const Dim& i) { return backwards ? length - 1 - i : i; };
  if (length.is_constant() && length.constant() <= kMostUnrolled) {
    std::vector<ValueId> shown(n.reserve_steps(length));
    for (int64_t i = 0; i < length.constant(); ++i) {
      const Dim t = time_of(i);
      states = advance(cell, step, drop_axes(n, n.slice(inputs, 0, t, 1), {0}), t, states);
      shown[t.constant()] = states.back();
      states.pop_back();
    }
    return stack(n, shown, 0, n.dtype(inputs), n.shape(states[0]));
  }
  states = host_loop(n, length, states, true, [&](const Dim& i, const States& carried) {
    return LoopStep{advance(cell, step, take_at(n, inputs, 0, time_of(i)), time_of(i), carried)};
  });
  const ValueId shown = states.back();
  states.pop_back();
  return backwards ? reversed_along(n, shown, 0) : shown;
}

void lower_recurrent(Lowering& n, Step step, int gates, int state_count, const std::vector<std::string>& defaults) {
  const bool batch_first = n.flag("layout");
  const auto in_layout = [&](ValueId x) { return batch_first ? n.transpose(x, {1, 0, 2}) : x; };
  const ValueId x = in_layout(n.input(0));
  const DType dtype = n.dtype(x);
  const std::string way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = way == "bidirectional" ? 2 : 1;
  const Shape shape = shape_of_rank(n, x, 3, 3);
  const Dim hidden = n.integer("hidden_size", shape_of_rank(n, n.input(2), 3, 3)[2].constant()), width = hidden * gates;
  require(n.shape(n.input(1)) == Shape{directions, width, shape[2]} &&
              n.shape(n.input(2)) == Shape{directions, width, hidden},
          "the weights {} and {} do not fit the input {} and the hidden size {}", to_string(n.shape(n.input(1))),
          to_string(n.shape(n.input(2))), to_string(shape), hidden.to_string());
  const ValueId biases = n.has_input(3) ? n.input(3) : filled(n, dtype, {directions, 2 * width}, 0);
  const std::vector<Activation> activations = read_activations(n, defaults, directions);
  const Shape state_shape = {shape[1], hidden};

  std::vector<ValueId> sequences;
  std::vector<States> last_states(state_count);
  for (int direction = 0; direction < directions; ++direction) {
    const auto own = [&](ValueId all) { return drop_axes(n, n.slice(all, 0, direction, 1), {0}); };
    const std::vector<ValueId> bias = split(n, n.reshape(own(biases), {2 * width}), 0, {width, width});
    const Cell cell{n,
                    direction,
                    hidden,
                    swap_last_axes(n, own(n.input(2))),
                    bias[1],
                    std::span(activations).subspan(direction * defaults.size()),
                    n.attribute<double>("clip")};
    States states;
    for (int input = 5; input < 5 + state_count; ++input)
      states.push_back(
          n.broadcast_to(n.has_input(input) ? own(in_layout(n.input(input))) : filled(n, dtype, {}, 0), state_shape));
    const ValueId inputs = n.matmul(x, swap_last_axes(n, own(n.input(1))), bias[0]);
    sequences.push_back(run_through(cell, step, inputs, way == "reverse" || direction == 1, states));
    for (int which = 0; which < state_count; ++which) last_states[which].push_back(states[which]);
  }
  const ValueId y = stack(n, sequences, 1, dtype, {});
  n.set_output(batch_first ? n.transpose(y, {2, 0, 1, 3}) : y);
  for (int which = 0; which < state_count; ++which)
    n.set_output(which + 1, in_layout(stack(n, last_states[which], 0, dtype, {})));
}

void lower_rnn(Lowering& n) { lower_recurrent(n, rnn_step, 1, 1, {"Tanh"}); }
void lower_gru(Lowering& n) { lower_recurrent(n, gru_step, 3, 1, {"Sigmoid", "Tanh"}); }
void lower_lstm(Lowering& n) { lower_recurrent(n, lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}); }

}  // namespace

Operators recurrent_operators() {
  static constexpr Operator kRows[] = {
      {"GRU", 7, lower_gru},
      {"LSTM", 7, lower_lstm},
      {"RNN", 7, lower_rnn},
  };
  return kRows;
}

}  // namespace tenon::onnx
