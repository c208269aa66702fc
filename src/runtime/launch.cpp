#include "runtime/launch.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "runtime/tensor_map.h"

namespace tenon {
namespace {

constexpr std::array<int64_t, 3> kLargestGrid = {std::numeric_limits<int32_t>::max(), 65535, 65535};

const Address* address_in(const Argument& argument) {
  const auto* recipe = std::get_if<TensorMapRecipe>(&argument);
  return recipe != nullptr ? &recipe->base : std::get_if<Address>(&argument);
}

/// The blocks along x with which the whole grid fills the GPU once, or a few times if once would leave much of it idle.
int64_t persistent_width(const LaunchShape& shape, int multiprocessors) {
  const int64_t places = resident_blocks(shape, multiprocessors) / shape.cluster;
  const int64_t rows = int64_t{shape.grid[1]} * shape.grid[2];
  int64_t total = std::max<int64_t>(places, 1);
  while (7 * (total % rows) > total) total += std::max<int64_t>(places, 1);
  return total / rows * shape.cluster;
}

}  // namespace

const Region& Memory::region_of(const Address& address) const {
  if (address.space == Address::Space::kInput) return inputs[address.port];
  if (address.space == Address::Space::kOutput) return outputs[address.port];
  if (address.space == Address::Space::kFaults) return faults;
  return address.space == Address::Space::kArena ? arena : constants;
}

bool BoundStep::is_needed(const Step& step, std::span<const int64_t> symbols) {
  const auto is_zero = [&](const Dim& dim) { return dim.evaluate(symbols) == 0; };
  return !is_zero(step.work) && std::none_of(step.grid.begin(), step.grid.end(), is_zero);
}

BoundStep::BoundStep(const Step& step, CUfunction function, int multiprocessors, std::span<const int64_t> symbols)
    : step_(step),
      shape_{.function = function,
             .threads = static_cast<unsigned>(step.threads),
             .cluster = static_cast<unsigned>(step.cluster),
             .shared_bytes = static_cast<unsigned>(step.shared_bytes)} {
  set_grid(multiprocessors, symbols);
  const auto is_map = [](const Argument& argument) { return std::holds_alternative<TensorMapRecipe>(argument); };
  maps_.resize(std::count_if(step.arguments.begin(), step.arguments.end(), is_map));
  words_.resize(step.arguments.size() - maps_.size());
  CUtensorMap* map = maps_.data();
  uint64_t* word = words_.data();
  for (const Argument& argument : step.arguments)
    pointers_.push_back(is_map(argument) ? map++ : static_cast<void*>(word++));
}

void BoundStep::set_grid(int multiprocessors, std::span<const int64_t> symbols) {
  for (const int axis : {2, 1, 0}) {
    int64_t blocks = step_.grid[axis].evaluate(symbols);
    if (axis == 0 && step_.persistent) blocks = std::min(blocks, persistent_width(shape_, multiprocessors));
    if (blocks < 1 || blocks > kLargestGrid[axis] || (axis == 0 && blocks % step_.cluster != 0))
      fail_step(format("would have {} blocks along axis {}, in clusters of {}", blocks, axis, step_.cluster));
    shape_.grid[axis] = static_cast<unsigned>(blocks);
  }
}

bool BoundStep::resize(int multiprocessors, const Memory& memory, std::span<const int64_t> symbols) {
  const std::array<unsigned, 3> grid = shape_.grid;
  const std::vector<uint64_t> words = words_;
  const std::vector<CUtensorMap> maps = maps_;
  set_grid(multiprocessors, symbols);
  bind(memory, symbols);
  return grid != shape_.grid || words != words_ ||
         !std::ranges::equal(std::as_bytes(std::span(maps)), std::as_bytes(std::span(maps_)));
}

void BoundStep::bind(const Memory& memory, std::span<const int64_t> symbols) {
  CUtensorMap* map = maps_.data();
  uint64_t* word = words_.data();
  for (const Argument& argument : step_.arguments) {
    if (const auto* address = std::get_if<Address>(&argument)) {
      *word++ = resolve(*address, memory, symbols);
    } else if (const auto* recipe = std::get_if<TensorMapRecipe>(&argument)) {
      encode_tensor_map(*recipe, resolve(recipe->base, memory, symbols), symbols, *map++);
    } else {
      const auto& scalar = std::get<Scalar>(argument);
      const int64_t value = scalar.value.evaluate(symbols);
      const bool fits = value >= std::numeric_limits<int32_t>::min() && value <= std::numeric_limits<uint32_t>::max();
      if (scalar.bytes == 4 && !fits) fail_step(format("would pass {} in 4 bytes", value));
      *word++ = static_cast<uint64_t>(value);
    }
  }
}

bool BoundStep::is_affected(const Memory& before, const Memory& after) const {
  return std::any_of(step_.arguments.begin(), step_.arguments.end(), [&](const Argument& argument) {
    const Address* address = address_in(argument);
    return address != nullptr && before.region_of(*address) != after.region_of(*address);
  });
}

CUdeviceptr BoundStep::resolve(const Address& address, const Memory& memory, std::span<const int64_t> symbols) const {
  const Region& region = memory.region_of(address);
  const int64_t offset = address.offset_bytes.evaluate(symbols);
  if (offset < 0 || offset > region.bytes)
    fail_step(format("would point {} bytes into a buffer of {}", offset, region.bytes));
  return region.address + offset;
}

void BoundStep::fail_step(std::string_view fault) const {
  fail(ErrorCode::kInvalidFile, "at these shapes, the engine's step {} {}. Build the engine again",
       quote(step_.info.name), fault);
}

}  // namespace tenon
