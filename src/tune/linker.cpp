#include "tune/linker.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "base/step_fault.h"

namespace tenon {
namespace {

Address* address_in(Argument& argument) {
  if (auto* recipe = std::get_if<TensorMapRecipe>(&argument)) return &recipe->base;
  return std::get_if<Address>(&argument);
}

void give_each_step_its_fault_record(Program& program) {
  for (size_t i = 0; i < program.steps.size(); ++i)
    for (Argument& argument : program.steps[i].arguments)
      if (Address* address = address_in(argument); address && address->space == Address::Space::kFaults)
        address->offset_bytes = static_cast<int64_t>(i * sizeof(StepFault));
}

}  // namespace

Linker::Linker(const Target& target) : plan_{.arch = target.arch, .dependent_launch = target.has_dependent_launch} {}

int64_t Linker::place(const Tensor& constant) {
  if (constant.size_bytes() == 0) return 0;
  auto& [offset, known] = known_[constant.data()];
  if (known.data() != constant.data() || known.size_bytes() < constant.size_bytes())
    offset = place_by_elements(constant), known = constant;
  return offset;
}

ByteRange Linker::range_of(std::span<const Tensor> constants) const {
  ByteRange largest;
  int64_t start = INT64_MAX, end = 0, total = 0;
  for (const Tensor& constant : constants) {
    const auto found = known_.find(constant.data());
    if (found == known_.end()) continue;
    const ByteRange own = {found->second.first,
                           round_up(static_cast<int64_t>(constant.size_bytes()), kBufferAlignment)};
    if (own.size > largest.size) largest = own;
    start = std::min(start, own.start), end = std::max(end, own.start + own.size), total += own.size;
  }
  return total > 0 && end - start <= total ? ByteRange{start, end - start} : largest;
}

int64_t Linker::place_by_elements(const Tensor& constant) {
  const size_t size = constant.size_bytes();
  const uint64_t sum = checksum({constant.data(), size});
  for (auto [at, end] = constants_.equal_range(sum); at != end; ++at) {
    const auto& [offset, known] = at->second;
    if (known.size_bytes() == size && std::memcmp(known.data(), constant.data(), size) == 0) return offset;
  }
  const int64_t offset = constant_bytes_;
  constant_bytes_ += round_up(static_cast<int64_t>(size), kBufferAlignment);
  constants_.insert({sum, {offset, constant}});
  return offset;
}

Step Linker::link(const Launch& launch, const Bytes& image, std::span<const Tensor> constants,
                  std::span<const Address> buffers) {
  Step step = launch.step;
  const auto [kernel, added] = kernels_.try_emplace(launch.source, static_cast<int>(plan_.kernels.size()));
  if (added) plan_.kernels.push_back({launch.entry, image, Bytes::own(launch.source)});
  step.kernel = kernel->second;
  plan_.shared_bytes = std::max(plan_.shared_bytes, step.shared_bytes);
  for (Argument& argument : step.arguments) {
    Address* const address = address_in(argument);
    if (!address || address->space == Address::Space::kFaults) continue;
    const Address start =
        address->space == Address::Space::kConstants
            ? Address{Address::Space::kConstants, 0, address->port == kNoConstant ? 0 : place(constants[address->port])}
            : buffers[address->port];
    *address = {start.space, start.port, start.offset_bytes + address->offset_bytes};
  }
  return step;
}

Plan Linker::finish(std::vector<Program> programs) && {
  for (Program& program : programs) give_each_step_its_fault_record(program);
  Tensor all(DType::kU8, {constant_bytes_});
  for (const auto& [sum, entry] : constants_)
    std::memcpy(all.data() + entry.first, entry.second.data(), entry.second.size_bytes());
  plan_.constants = {std::make_shared<Tensor>(all), {all.data(), all.size_bytes()}};
  plan_.programs = std::move(programs);
  return std::move(plan_);
}

std::vector<std::vector<Tensor>> pack_constants(std::span<const Launch> launches, bool one_group) {
  std::vector<const PackedConstant*> distinct;
  std::vector<std::vector<size_t>> numbers;
  std::map<std::string_view, size_t> by_key;
  for (const Launch& launch : launches) {
    if (!one_group) by_key.clear();
    numbers.emplace_back();
    for (const PackedConstant& constant : launch.constants) {
      const auto [at, added] = by_key.try_emplace(constant.key, distinct.size());
      if (added) distinct.push_back(&constant);
      numbers.back().push_back(at->second);
    }
  }
  std::vector<Tensor> packed(distinct.size());
  parallel_for(std::ssize(distinct), [&](int64_t i) { packed[i] = distinct[i]->pack(); });
  std::vector<std::vector<Tensor>> result(launches.size());
  for (size_t i = 0; i < launches.size(); ++i)
    for (const size_t number : numbers[i]) result[i].push_back(packed[number]);
  return result;
}

Step with_fixed_sizes(Step step, const std::function<int64_t(const Dim&)>& value_of) {
  const auto fix = [&](Dim& dim) { dim = value_of(dim); };
  for (Dim& blocks : step.grid) fix(blocks);
  fix(step.work);
  for (Argument& argument : step.arguments) {
    if (Address* address = address_in(argument)) fix(address->offset_bytes);
    if (auto* scalar = std::get_if<Scalar>(&argument)) fix(scalar->value);
    if (auto* recipe = std::get_if<TensorMapRecipe>(&argument)) {
      for (Dim& size : recipe->sizes) fix(size);
      for (Dim& stride : recipe->strides_bytes) fix(stride);
    }
  }
  return step;
}

}  // namespace tenon
