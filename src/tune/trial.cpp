#include "tune/trial.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/arithmetic.h"
#include "ir/expr_match.h"
#include "ir/quantization.h"
#include "kernels/probes/probes.h"
#include "kernels/product/gemm.h"
#include "kernels/task/families.h"
#include "runtime/engine.h"
#include "runtime/timing.h"
#include "tune/linker.h"
#include "tune/made_up_map.h"

namespace tenon {
namespace {

// The first of a trial's buffers.
constexpr int kVerdict = 0;
// On both sides of an output, and compared along with it, to catch a stray store.
constexpr int64_t kGuardElements = 256;

int64_t typical_extent(View view) {
  view.shape = to_shape(typical(view.shape)), view.strides = to_shape(typical(view.strides));
  view.offset = view.offset.typical();
  return max_extent(view);
}

/// Eighths, unless a deep product follows another. Its results would then grow, and with them the effect of one
/// inner result that is rounded the other way.
float unit_of_weights(const Task& task, size_t member) {
  const auto* conv = std::get_if<Conv>(&task.op);
  float unit = 0.125F;
  if (member == 0 || (!conv && !std::holds_alternative<MatMul>(task.op)) || size_of(task.inputs[1].dtype) == 1)
    return unit;
  const Shape& shape = task.inputs[1].shape;
  for (int64_t depth = (conv ? product(std::span(shape).subspan(1)) : shape[shape.size() - 2]).typical(); depth >= 128;
       depth /= 4)
    unit /= 2;
  return unit;
}

/// Up to two units either way, which every float type holds exactly. Zeros stay, since 2:4 kernels count on them.
Tensor made_up_weights(const Tensor& like, float unit) {
  if (!is_float(like.dtype())) return like;
  Tensor weights = convert(random_tensor(DType::kI8, like.shape(), like.count(), -2, 2), DType::kF32);
  const Tensor given = convert(like, DType::kF32);
  const float* original = given.elements<float>().data();
  for (float& value : weights.elements<float>()) value = *original++ == 0 ? 0 : value * unit;
  return convert(weights, like.dtype());
}

/// What the expression multiplies a small change by, if it only scales.
double gain_of(const Expr& expr) {
  const bool multiplies = is_apply(expr, ScalarOp::kMultiply);
  if (expr->kind == Expr::Kind::kCast) return gain_of(expr->operands[0]);
  if (is_apply(expr, ScalarOp::kAdd)) return gain_of(expr->operands[0]);
  if ((!multiplies && !is_apply(expr, ScalarOp::kDivide)) || !is_literal(expr->operands[1])) return 1;
  return gain_of(expr->operands[0]) * std::abs(multiplies ? expr->operands[1]->real : 1 / expr->operands[1]->real);
}

/// Attention may round its weights to 16 bits before it sums values of up to 1; everything else is float32 at worst.
double absolute_tolerance(const Group& group, size_t member) {
  const Task& task = group.tasks[member];
  const auto* attention = std::get_if<Attention>(&task.op);
  double own = !attention ? 1e-5 : attention->multiply == Multiply::kBF16 ? 0x1p-7 : 0x1p-10;
  // Values that are sums of made-up products stay below the root of their count.
  if (attention && member > 0 && group.is_inner(task.inputs[0]))
    own *= std::sqrt(static_cast<double>(group.tasks[member - 1].inputs[0].shape.back().typical()));
  // After a smooth activation sums are not exact, and another order can round a few inner results the other way.
  if (member > 0 && !attention && !std::holds_alternative<Pool>(task.op)) own = 0x1p-7;
  // So can a layer of floats, to the next step of 8 bits. A scaled product then moves by a weight and its scale.
  const bool rounds_floats = task.scale && member > 0 && multiply_of(group.tasks[member - 1].op) != Multiply::kExact;
  const double jump = rounds_floats ? 2 * 128 * bounds_of(task.inputs[*task.scale]).magnitude() : 0;
  std::optional<Expr> steps;
  for (size_t i = member + 1; i-- > 0 && !steps;) steps = before_nearest(group.tasks[i].epilogue);
  if (!steps) return own;
  // The least difference between two kernels can cross a quantisation step.
  if (rounds_floats && !before_nearest(task.epilogue)) return own + jump;
  return (is_float(task.output.dtype) ? 0x1p-9 : 1) + (attention ? own : jump) * gain_of(*steps);
}

/// Noise would not be true of the spans. Those of a fixed mask get a mask to match, and others leave out no key.
void make_up_mask(Task& task) {
  View &spans = task.inputs[*task.spans], &mask = task.inputs[*task.mask];
  if (!spans.constant || !is_constant(mask.shape)) {
    const std::array<int64_t, 3> whole = {0, key_count(task).typical(), 0};
    spans = view_of_constant(tensor_from_integers(DType::kI32, {1, 1, 1, 3}, whole));
    return;
  }
  if (mask.constant) return;
  Tensor made(DType::kF32, typical(mask.shape));
  const int64_t keys = made.shape().back();
  const int32_t* span = spans.constant->elements<int32_t>().data();
  for (float *row = made.elements<float>().data(), *end = row + made.count(); row != end; row += keys, span += 3) {
    std::fill(row, row + keys, -INFINITY);
    std::fill(row + span[0], row + span[1], 0);
  }
  mask = view_of_constant(convert(made, mask.dtype));
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

Trial::Trial(Group group, const Target& target, const std::vector<std::string>& variants)
    : target_(target), buffer_bytes_{0} {
  give_buffers(group);
  reference_ = reference_launches(group, target);
  const Candidates candidates = candidates_for(group, target);
  for (const std::string& variant : variants) {
    const auto candidate = std::ranges::find(candidates, variant, &Candidate::variant);
    TENON_ASSERT(candidate != candidates.end());
    contenders_.push_back(candidate->generate());
  }
  // A short kernel is timed in a chain of its own kind, in which starts and ends overlap as they will in the engine.
  repeats_ = static_cast<int>(std::clamp(200 / candidates.front().estimated_us, 2.0, 24.0));
}

int Trial::add_buffer(int64_t bytes) {
  buffer_bytes_.push_back(bytes);
  return static_cast<int>(buffer_bytes_.size()) - 1;
}

/// Each operand from outside the group gets a buffer of noise, or made-up weights.
void Trial::give_buffers(Group& group) {
  std::map<int, int> inner;  // The trial's buffer for each of the schedule's that an earlier member writes.
  for (size_t member = 0; member < group.tasks.size(); ++member) {
    Task& task = group.tasks[member];
    if (std::holds_alternative<SparseConv>(task.op)) make_up_neighbour_map(task);
    if (task.spans) make_up_mask(task);
    for (std::vector<View>* views : {&task.inputs, &task.sides})
      for (View& view : *views) {
        if (view.constant) {
          const bool has_spans = task.spans && &view == &task.inputs[*task.mask];
          if (views == &task.inputs && !is_integer(task.inputs[0].dtype) && !has_spans)
            view.constant = made_up_weights(*view.constant, unit_of_weights(task, member));
        } else if (inner.contains(view.buffer)) {
          view.buffer = inner[view.buffer], view.offset = view.offset + kGuardElements;
        } else {
          view.buffer = add_buffer(typical_extent(view) * size_of(view.dtype));
          fills_.push_back(fill_with_noise(view.buffer, view.dtype, typical_extent(view), target_));
        }
      }
    if (task.scratch) {
      const View& scratch = task.inputs[*task.scratch];
      clearings_.push_back(fill_with_zeros(scratch.buffer, scratch.dtype, typical_extent(scratch), target_));
    }

    const DType dtype = task.output.dtype;
    task.output.offset = task.output.offset + kGuardElements;
    const bool is_part = group.joins && member == 0;
    const int64_t count =
        std::max(typical_extent(task.output), is_part ? kGuardElements + typical_extent(group.tasks[1].inputs[0]) : 0) +
        kGuardElements;
    const int buffer = add_buffer(count * size_of(dtype));
    inner[task.output.buffer] = buffer;
    task.output.buffer = buffer;
    Launch background =
        is_part ? fill_with_noise(buffer, dtype, count, target_) : fill_with_marker(buffer, dtype, count, target_);
    if (!group.stores(member)) {
      if (is_part) fills_.push_back(std::move(background));
      continue;
    }
    const int twin = add_buffer(count * size_of(dtype));
    outputs_.push_back({buffer, std::move(background),
                        compare_buffers(buffer, twin, dtype, count, kVerdict, absolute_tolerance(group, member))});
  }
}

std::vector<const Launch*> Trial::launches() const {
  std::vector<const Launch*> all;
  for (const Output& output : outputs_) all.insert(all.end(), {&output.marker, &output.comparison});
  for (const std::vector<Launch>* some : {&fills_, &clearings_, &reference_, &contenders_})
    for (const Launch& launch : *some) all.push_back(&launch);
  return all;
}

/// Program 0 checks every contender, and program i + 1 repeats contender i. All work in their one input.
Plan Trial::link(const KernelStore& kernels, int64_t& workspace_bytes) const {
  std::vector<Address> buffers;
  workspace_bytes = 0;
  for (const int64_t bytes : buffer_bytes_) {
    buffers.push_back({Address::Space::kInput, 0, workspace_bytes});
    workspace_bytes += round_up(bytes, 1024);
  }
  const int64_t count = std::ssize(contenders_);
  const Signature signature = {.inputs = {{"workspace", DType::kU8, {workspace_bytes}}},
                               .outputs = {{"verdicts", DType::kI32, {count}}}};
  std::vector<Program> programs = {{std::string(kNetworkProgram), signature}};
  const std::vector<std::vector<Tensor>> constants = pack_constants(contenders_, true);
  Linker linker(target_);
  const auto append = [](Program& program, Step step) {
    if (!program.steps.empty()) step.dependencies = {static_cast<int>(program.steps.size()) - 1};
    program.steps.push_back(std::move(step));
  };
  const auto check = [&](const Launch& launch, std::span<const Tensor> packed = {}) {
    append(programs[0], with_fixed_sizes(linker.link(launch, kernels[launch].image, packed, buffers), &Dim::typical));
  };

  for (const Launch& fill : fills_) check(fill);
  for (const Output& output : outputs_) check(output.marker);
  for (const Launch& clearing : clearings_) check(clearing);
  const std::vector<std::vector<Tensor>> reference_constants = pack_constants(reference_, false);
  for (size_t i = 0; i < reference_.size(); ++i) check(reference_[i], reference_constants[i]);
  for (const Output& output : outputs_) std::swap(buffers[output.buffer], buffers[output.buffer + 1]);
  for (int64_t i = 0; i < count; ++i) {
    for (const Output& output : outputs_) check(output.marker);
    const size_t first = programs[0].steps.size();
    for (const Launch& clearing : clearings_) check(clearing);
    check(contenders_[i], constants[i]);
    programs.push_back({std::to_string(i), signature});
    std::vector<Step> steps(programs[0].steps.begin() + first, programs[0].steps.end());
    steps.front().dependencies.clear();
    for (int repeat = 0; repeat < repeats_; ++repeat)
      for (const Step& step : steps) append(programs.back(), step);
    buffers[kVerdict] = {Address::Space::kOutput, 0, 4 * i};
    for (const Output& output : outputs_) check(output.comparison);
  }
  return std::move(linker).finish(std::move(programs));
}

std::vector<TrialResult> Trial::run(const KernelStore& kernels, int device, bool timed) const {
  int64_t workspace_bytes = 0;
  const Engine engine = engine_from_plan(link(kernels, workspace_bytes), device);
  std::vector<int32_t> verdicts(contenders_.size());
  PortBuffers ports;
  ports.inputs.emplace_back(device, workspace_bytes, "tuning a layer");
  ports.outputs.emplace_back(device, 4 * verdicts.size(), "tuning a layer");
  ports.outputs[0].fill(0);

  Context checks(engine);
  const Stream stream(device);
  enqueue(checks, ports, stream.handle());
  stream.synchronize();
  ports.outputs[0].download(std::as_writable_bytes(std::span(verdicts)));

  std::vector<TrialResult> results(verdicts.size());
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].correct = verdicts[i] == 0;
    if (!timed || !results[i].correct) continue;
    Context chain(engine, std::to_string(i));
    results[i].us = 1000 * median_of(time_runs(chain, ports, {.iterations = 9, .warm_up = 2})) / repeats_;
  }
  return results;
}

}  // namespace tenon
