#include "runtime/faults.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/format.h"
#include "base/index_fault.h"
#include "base/sparse_status.h"
#include "base/step_fault.h"

namespace tenon {
namespace {

bool names_a_fault_record(const Argument& argument) {
  const auto* address = std::get_if<Address>(&argument);
  return address != nullptr && address->space == Address::Space::kFaults;
}

std::array<int32_t, 4> sparse_status_of(const StepFault& fault) {
  const uint64_t packed = -static_cast<uint64_t>(fault.kind);
  return {static_cast<uint8_t>(packed >> kSparseFaultShift), static_cast<uint16_t>(packed >> kSparseLevelShift),
          static_cast<int32_t>(fault.index), static_cast<int32_t>(packed)};
}

}  // namespace

FaultRecords::FaultRecords(int device, const Program& program) : program_(program) {
  for (int step = 0; step < std::ssize(program.steps); ++step)
    if (std::ranges::any_of(program.steps[step].arguments, names_a_fault_record)) reporting_.push_back(step);
  if (reporting_.empty()) return;
  memory_ = PinnedBuffer(device, program.steps.size() * sizeof(StepFault));
  std::ranges::fill(memory_.span(), std::byte{0});
}

Region FaultRecords::region() const {
  // With unified addressing, a GPU reaches pinned memory at the host's own address.
  return {reinterpret_cast<CUdeviceptr>(memory_.span().data()), std::ssize(memory_.span())};
}

void FaultRecords::check() {
  auto* const records = reinterpret_cast<StepFault*>(memory_.span().data());
  const StepInfo* first = nullptr;
  StepFault fault = {};
  std::vector<std::string> overflowed;
  for (const int step : reporting_) {
    // A run that is still under way may be writing.
    const std::atomic_ref<long long> word(records[step].kind);
    if (word.load(std::memory_order_acquire) == 0) continue;
    const long long kind = word.exchange(0);
    const StepInfo& info = program_.steps[step].info;
    if (kind == StepFault::kOverflow) overflowed.insert(overflowed.end(), info.origins.begin(), info.origins.end());
    // The earliest fault may be the cause of all others.
    if (first != nullptr) continue;
    first = &info;
    fault = {records[step].index, kind};
  }
  if (first == nullptr) return;
  const std::string layer = layer_called(first->origins, first->name);
  if (fault.kind > 0) fail_bad_index({fault.index, fault.kind - 1}, layer);
  if (fault.kind < StepFault::kOverflow) check_sparse_status(sparse_status_of(fault));
  throw Overflow(format("{} overflowed: its values passed 65,504, where fp16 ends, so the run's outputs are wrong. "
                        "Build the engine again with these inputs as --inputs, or with --precision bf16. If the layer "
                        "makes an fp16 output, use --output-type fp32",
                        layer),
                 std::move(overflowed));
}

}  // namespace tenon
