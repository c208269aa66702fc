// Interprets a map's tape a chunk at a time, so that the cost of dispatch is shared and every step stays in cache.
#include <algorithm>

#include "cpu/compute.h"
#include "cpu/map_steps.h"
#include "cpu/strided.h"

namespace tenon::cpu {
namespace {

using Kind = Expr::Kind;

constexpr int64_t kChunk = 1024;

/// What all threads share.
struct Program {
  Program(const Map& op, const Call& call) : call(call), tape(to_tape(op.expr)) {
    for (const TapeStep& step : tape) views.push_back(view_of(*step.expr));
  }

  std::optional<StridedView> view_of(const Expr::Data& step) const {
    if (step.kind == Kind::kInput) return StridedView::broadcast(call.inputs[step.index], call.shape);
    if (step.kind != Kind::kSize && step.kind != Kind::kConstant) return std::nullopt;
    const int64_t integer = step.kind == Kind::kSize ? step.size.evaluate(call.symbol_values) : step.integer;
    return StridedView::broadcast(is_float(step.type) ? tensor_from_doubles(step.type, {1}, {&step.real, 1})
                                                      : tensor_from_integers(step.type, {1}, {&integer, 1}),
                                  {kChunk});
  }

  const Call& call;
  std::vector<TapeStep> tape;
  std::vector<std::optional<StridedView>> views;  ///< For the steps that are inputs, constants or sizes.
};

/// One thread's chunks.
class Interpreter {
 public:
  Interpreter(const Program& program, int64_t longest_chunk)
      : program_(program),
        storage_(Tensor::uninitialized(DType::kI64, {std::ssize(program.tape) + 1, longest_chunk})),
        chunk_bytes_(longest_chunk * sizeof(int64_t)),
        results_(program.tape.size()) {}

  /// `count` is never more than in the call before.
  void run(int64_t first, int64_t count, std::byte* output) {
    const size_t last = results_.size() - 1;
    const DType computed = program_.tape[last].expr.type(), stored = program_.call.dtype;
    for (size_t i = 0; i <= last; ++i) {
      const bool writes_output = i == last && computed == stored && !program_.views[i];
      results_[i] = run_step(i, first, count, writes_output ? output : slot(i));
    }
    if (results_[last] != output) convert(computed, results_[last], stored, output, count);
  }

 private:
  std::byte* slot(size_t index) { return storage_.data() + index * chunk_bytes_; }

  /// Has `produce` write elements of the type `stored`, and leaves them at `to` in their computed type.
  template <class Produce>
  void widen(DType stored, std::byte* to, int64_t count, Produce produce) {
    std::byte* narrow = computed_type(stored) == stored ? to : slot(results_.size());
    produce(narrow);
    if (narrow != to) convert(stored, narrow, computed_type(stored), to, count);
  }

  /// Returns where the step's elements are: at `to`, unless they could be read in place.
  const std::byte* run_step(size_t index, int64_t first, int64_t count, std::byte* to) {
    const Expr::Data& step = *program_.tape[index].expr;
    const std::optional<StridedView>& view = program_.views[index];
    const std::span<const Tensor> inputs = program_.call.inputs;
    operands_.clear();
    for (const int operand : program_.tape[index].operands) operands_.push_back(results_[operand]);

    switch (step.kind) {
      case Kind::kInput:
        if (inputs[step.index].dtype() == step.type && view->is_identity())
          return inputs[step.index].data() + first * size_of(step.type);
        widen(inputs[step.index].dtype(), to, count, [&](std::byte* stored) { view->read(first, count, stored); });
        break;
      case Kind::kFetch:
        widen(inputs[step.index].dtype(), to, count,
              [&](std::byte* stored) { fetch_chunk(inputs[step.index], operands_, stored, count); });
        break;
      case Kind::kIndex: index_chunk(program_.call.shape, step.index, first, to, count); break;
      case Kind::kSize:
      case Kind::kConstant:
        if (results_[index] == nullptr) view->read(0, count, to);
        break;
      case Kind::kCast:
        widen(step.cast_to, to, count,
              [&](std::byte* stored) { convert(step.operands[0].type(), operands_[0], step.cast_to, stored, count); });
        break;
      case Kind::kSelect: select_chunk(step.type, operands_[0], operands_[1], operands_[2], to, count); break;
      case Kind::kApply:
        apply_chunk(step.op, step.operands[0].type(), operands_[0], operands_.back(), to, count);
        break;
    }
    return to;
  }

  const Program& program_;
  Tensor storage_;  ///< A slot for each step, and one for narrow floats on their way to being widened.
  size_t chunk_bytes_;
  std::vector<const std::byte*> results_, operands_;
};

}  // namespace

Tensor compute(const Map& op, const Call& call) {
  Tensor result = Tensor::uninitialized(call.dtype, call.shape);
  const Program program(op, call);
  const int element_bytes = size_of(call.dtype);
  parallel_pieces(result.count(), 1, [&](int64_t first, int64_t count) {
    Interpreter interpreter(program, std::min(count, kChunk));
    for (int64_t at = first; at < first + count; at += kChunk)
      interpreter.run(at, std::min(kChunk, first + count - at), result.data() + at * element_bytes);
  });
  return result;
}

}  // namespace tenon::cpu
