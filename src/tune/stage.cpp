#include "tune/stage.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "driver/device.h"

namespace tenon {
namespace {

/// Floats and pixels get all their bits, since the power that a product draws follows them. Other integers, which are
/// tokens, masks and lengths, get ones.
void make_up(DeviceBuffer& buffer, DType dtype) {
  constexpr int64_t kMostElements = 1'000'003;
  const bool is_noise = is_float(dtype) || dtype == DType::kU8;
  const int64_t count = std::min(kMostElements, static_cast<int64_t>(buffer.size()) / size_of(dtype));
  const Tensor block = random_tensor(dtype, {count}, 1,
                                     is_float(dtype) ? -1
                                     : is_noise      ? 0
                                                     : 1,
                                     dtype == DType::kU8 ? 255 : 1);
  for (size_t start = 0; start < buffer.size(); start += block.size_bytes())
    buffer.upload({block.data(), std::min(block.size_bytes(), buffer.size() - start)}, start);
}

}  // namespace

Stage::Stage(Plan plan, int device) : engine_(engine_from_plan(std::move(plan), device)), stream_(device) {
  const std::vector<Program>& programs = plan_of(engine_).programs;
  const Signature& signature = programs.front().signature;
  arena_ =
      DeviceBuffer(device, std::ranges::max(programs, {}, &Program::arena_bytes).arena_bytes, "timing the network");
  for (const Symbol& symbol : signature.symbols) symbols_.push_back(symbol.typical);
  memory_ = {.arena = region_of(arena_), .constants = region_of(RuntimeAccess::state(engine_).constants)};
  const auto buffer_for = [&](const Port& port) -> DeviceBuffer& {
    return ports_.emplace_back(device, element_count(evaluate(port.shape, symbols_)) * size_of(port.dtype),
                               "timing the network");
  };
  for (const Port& port : signature.outputs) memory_.outputs.push_back(region_of(buffer_for(port)));
  for (const Port& port : signature.inputs) {
    make_up(buffer_for(port), port.dtype);
    memory_.inputs.push_back(region_of(ports_.back()));
  }
}

Stage::Act::Act(const Stage& stage, Program program)
    : stage_(stage), program_(std::move(program)), faults_(stage.engine_.device(), program_) {
  TENON_ASSERT(program_.arena_bytes <= stage.memory_.arena.bytes);
  const DeviceScope scope(stage.engine_.device());
  Memory memory = stage.memory_;
  memory.faults = faults_.region();
  const Segment all = {0, static_cast<int>(program_.steps.size())};
  bound_.emplace(RuntimeAccess::state(stage.engine_), program_, needed_steps(program_, all, stage.symbols_),
                 stage.symbols_, memory);
  bound_->prepare();
}

double Stage::Act::time_us(double window_ms) {
  constexpr int kBlocks = 8, kSettling = 3;
  const int device = stage_.engine_.device();
  const DeviceScope scope(device);
  const auto time_blocks = [&](int blocks, int runs) {
    std::vector<Event> ends;
    for (int block = 0; block < blocks; ++block) {
      for (int run = 0; run < runs; ++run) bound_->enqueue(stage_.stream_.handle());
      ends.emplace_back(device).record(stage_.stream_.handle());
    }
    stage_.stream_.synchronize();
    std::vector<double> times;
    for (int block = std::min(kSettling, blocks - 1); block < blocks; ++block)
      times.push_back(1000 * ends[block].milliseconds_since(ends[block - 1]) / runs);
    return median(times);
  };
  if (last_us_ == 0) last_us_ = time_blocks(2, 1);
  return last_us_ = time_blocks(
             kBlocks, static_cast<int>(std::clamp(1000 * window_ms / kBlocks / std::max(last_us_, 1.0), 1.0, 200.0)));
}

}  // namespace tenon
