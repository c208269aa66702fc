#include "kernels/recurrent/cell.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/codegen/epilogue.h"

namespace tenon {
namespace {

/// Statements that leave a phase's states in `next`.
std::string phase_code(const Recur::Phase& phase, int states, bool approximates) {
  const auto input_code = [&](int index) {
    if (index < states) return format("states[{}]", index);
    return format("{}[{}]", (index - states) % 2 == 0 ? "sums" : "feedback", (index - states) / 2);
  };
  std::string code;
  for (size_t state = 0; state < phase.next.size(); ++state) {
    const std::vector<TapeStep> tape = to_tape(phase.next[state]);
    code += "      {\n";
    for (size_t i = 0; i < tape.size(); ++i) {
      const Expr::Data& part = *tape[i].expr;
      code += format(
          "        const {} v{} = {};\n", type_name(part.type), i,
          part.kind == Expr::Kind::kInput ? input_code(part.index) : arithmetic_code(tape, tape[i], approximates));
    }
    code += format("        next[{}] = v{};\n      }}\n", state, tape.size() - 1);
  }
  return code;
}

}  // namespace

int most_gates(const Recur& op) { return std::ranges::max(op.phases, {}, &Recur::Phase::gates).gates; }

void write_by_phase(KernelWriter& writer, std::string_view name, const std::vector<int>& values) {
  std::string choice;
  for (size_t phase = 0; phase + 1 < values.size(); ++phase)
    choice += format("phase == {} ? {} : ", phase, values[phase]);
  writer.line(format("static constexpr DEVICE int {}(int phase) {{ return {}{}; }}", name, choice, values.back()));
}

void write_cell(KernelWriter& writer, const Task& task, bool approximates) {
  TENON_ASSERT(task.sides.empty() && task.epilogue->kind == Expr::Kind::kInput);
  const auto& op = std::get<Recur>(task.op);
  const Shape& shape = task.output.shape;
  const int states = static_cast<int>(task.inputs.size()) - Recur::kFirstState;
  writer.type("Out", task.output.dtype);
  writer.type("Sum", task.inputs[Recur::kSums].dtype);
  writer.constant("kDirections", shape[2].constant());
  writer.constant("kUnits", shape[3].constant());
  writer.constant("kReverse", op.reverse);
  writer.constant("kStates", states);
  writer.constant("kChanging", op.changing());
  writer.constant("kPhases", op.phases.size());
  writer.constant("kMostGates", most_gates(op));
  writer.size_method("rows", shape[1]);
  write_element(writer, "sum", task.inputs[Recur::kSums], "times");
  write_element(writer, "length", broadcast(task.inputs[Recur::kLengths], {shape[1]}));
  write_element(writer, "y", task.output);
  write_narrowing(writer, "narrowing", task.output.dtype, {});

  std::string start;
  for (int state = 0; state < states; ++state) {
    write_element(writer, format("state{}", state),
                  broadcast(task.inputs[Recur::kFirstState + state], {shape[1], shape[2], shape[3]}));
    start += format("states[{0}] = widen(state{0}(row, direction, unit)); ", state);
  }
  writer.method("void start(float* states, Index row, Index direction, Index unit)", start);

  std::vector<int> gates, first_gates = {0};
  std::string advance = "\n    float next[kChanging] = {};\n";
  for (const Recur::Phase& phase : op.phases) {
    advance += format("    if (phase == {}) {{\n{}    }}\n", gates.size(), phase_code(phase, states, approximates));
    gates.push_back(phase.gates);
    first_gates.push_back(first_gates.back() + phase.gates);
  }
  write_by_phase(writer, "gates_in", gates);
  write_by_phase(writer, "first_gate", first_gates);
  writer.method("void advance(int phase, float* states, const float* sums, const float* feedback)",
                advance + "#pragma unroll\n    for (int i = 0; i < kChanging; ++i) states[i] = next[i];\n ");
}

}  // namespace tenon
