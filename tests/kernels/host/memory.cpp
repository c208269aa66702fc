// The checks on each access of a kernel. The compiler's sanitizers put the calls in, and this file stands in for their
// runtime.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>

#include "base/error.h"
#include "kernels/host/emulator.h"

namespace tenon::emulator {
namespace {

constexpr size_t kWindowBytes = 384 << 10;
/// Between the variables in shared memory.
constexpr size_t kGapBytes = 4096;
/// NaN as any float.
constexpr int kPoison = 0xFF;
constexpr int16_t kSeveral = -1;

/// Who last touched a byte in one way, and when. Time goes up at each barrier.
struct Touch {
  uint32_t time = 0;
  int16_t warp = 0;
  int16_t lane = 0;
};

struct Cell {
  enum class State : uint8_t { kOutside, kFree, kAwaitsCopy };
  State state = State::kOutside;
  Touch last[3];  ///< By Access.
};

struct Copy {
  size_t to;
  size_t bytes;
  std::byte data[16];
};

alignas(1024) std::byte window[kWindowBytes];
Cell cells[kWindowBytes];
/// Those of the variables in the window, the dynamic one first.
std::vector<std::span<std::byte>> variables;
std::map<const void*, std::byte*> declared;

uint32_t now = 1, block_ordered_at, warp_ordered_at[kMostThreads / kLanes];
std::deque<std::vector<Copy>> copy_groups[kMostThreads];
bool passed_dependencies[kMostThreads];

const Grid* checked_grid;
int accessor;
std::span<const std::byte> own_stack;
/// g++ does not check a store to a place whose load it has just checked. So these are the bytes of shared memory that
/// the running thread has read, as they were, and one that changes counts as written.
std::vector<std::pair<size_t, std::byte>> bytes_read;

bool holds(std::span<const std::byte> range, const void* address, size_t bytes) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(range.data());
  return offset < range.size() && bytes <= range.size() - offset;
}

std::span<Cell> cells_of(std::span<const std::byte> bytes) { return {cells + (bytes.data() - window), bytes.size()}; }

const char* verb_of(Access access) {
  return access == Access::kRead ? "reads" : access == Access::kWrite ? "writes" : "atomically changes";
}

Touch own_touch() { return {now, static_cast<int16_t>(accessor / kLanes), static_cast<int16_t>(accessor % kLanes)}; }

bool precedes(const Touch& earlier, const Touch& later) {
  if (earlier.time < block_ordered_at) return true;
  return earlier.warp == later.warp &&
         ((earlier.lane == later.lane && later.lane != kSeveral) || earlier.time < warp_ordered_at[later.warp]);
}

[[noreturn]] void race(size_t offset, Access access, Access other_access, const Touch& other) {
  const std::string who = other.warp == kSeveral   ? "another warp"
                          : other.lane == kSeveral ? format("warp {}", other.warp)
                                                   : format("thread {}", other.warp * kLanes + other.lane);
  fault(format("{} byte {} of shared memory, which {} {} with no barrier between", verb_of(access),
               static_cast<int64_t>(offset - kGapBytes), who, verb_of(other_access)));
}

void touch_shared(size_t offset, size_t bytes, Access access, Touch touch) {
  for (size_t at = offset; at < offset + bytes; ++at) {
    if (at >= kWindowBytes || cells[at].state != Cell::State::kFree)
      fault(format("{} byte {} of shared memory, which {}", verb_of(access), static_cast<int64_t>(at - kGapBytes),
                   at < kWindowBytes && cells[at].state == Cell::State::kAwaitsCopy
                       ? "is the target of a copy that was not waited for"
                       : "is out of bounds"));
    for (const Access other : {Access::kRead, Access::kWrite, Access::kAtomic})
      if (const Touch& last = cells[at].last[static_cast<int>(other)];
          (other != access || access == Access::kWrite) && !precedes(last, touch))
        race(at, access, other, last);
    Touch& last = cells[at].last[static_cast<int>(access)];
    last = precedes(last, touch) ? touch : Touch{now, last.warp == touch.warp ? touch.warp : kSeveral, kSeveral};
  }
}

void touch_global(const void* address, size_t bytes, Access access) {
  for (const Region& region : checked_grid->regions) {
    if (!holds(region.bytes, address, bytes)) continue;
    if (access != Access::kRead && region.use != Region::Use::kReadAndWrite) fault("writes an input or a constant");
    if (checked_grid->starts_early && !passed_dependencies[accessor] && region.use != Region::Use::kConstant)
      fault(format("{} a tensor before it has waited for its dependencies", verb_of(access)));
    return;
  }
  if (access == Access::kRead && holds({checked_grid->kernel.begin, checked_grid->kernel.end}, address, bytes)) return;
  const auto offset_in = [&](const Region& one) { return static_cast<const std::byte*>(address) - one.bytes.data(); };
  const auto nearest = std::ranges::min_element(checked_grid->regions, {}, [&](const Region& one) {
    return std::min(std::abs(offset_in(one)), std::abs(offset_in(one) - std::ssize(one.bytes)));
  });
  fault(format("{} {} bytes out of bounds{}", verb_of(access), bytes,
               nearest == checked_grid->regions.end()
                   ? ""
                   : format(", at {} in a buffer of {}", offset_in(*nearest), nearest->bytes.size())));
}

std::byte* add_variable(size_t bytes) {
  const size_t end = variables.empty() ? 0 : variables.back().data() + variables.back().size() - window;
  const size_t start = (end + 2 * kGapBytes - 1) / kGapBytes * kGapBytes;
  TENON_ASSERT(start + bytes <= kWindowBytes);
  for (Cell& cell : cells_of(variables.emplace_back(window + start, bytes))) cell.state = Cell::State::kFree;
  return static_cast<std::byte*>(std::memset(window + start, kPoison, bytes));
}

void end_wait(const Copy& copy) {
  for (Cell& cell : std::span(cells + copy.to, copy.bytes)) cell.state = Cell::State::kFree;
}

void drop_copies() {
  for (auto& groups : copy_groups) {
    for (const std::vector<Copy>& group : groups) std::ranges::for_each(group, end_wait);
    groups.clear();
  }
}

void expect_aligned(uintptr_t address, size_t bytes) {
  if (address % bytes != 0) fault(format("moves {} bytes at an address that is no multiple of that", bytes));
}

}  // namespace

void start_memory(const Grid& grid) {
  checked_grid = &grid;
  drop_copies();
  for (const std::span<std::byte> variable : variables) std::ranges::fill(cells_of(variable), Cell{});
  variables.clear(), declared.clear();
  add_variable(grid.shared_bytes);
}

void start_block_memory() {
  order_block();
  for (const std::span<std::byte> variable : variables) std::memset(variable.data(), kPoison, variable.size());
  std::ranges::fill(passed_dependencies, false);
}

void end_block_memory() {
  if (checked_grid->starts_early && std::ranges::count(passed_dependencies, true) == 0)
    fault("ends a block that never waited for its dependencies");
  drop_copies();
}

void enter_thread(int thread, std::span<const std::byte> stack) {
  accessor = thread, own_stack = stack, bytes_read.clear();
}

void leave_thread() {
  for (const auto& [offset, value] : bytes_read)
    if (window[offset] != value && cells[offset].state == Cell::State::kFree)
      touch_shared(offset, 1, Access::kWrite, own_touch());
}

void order_block() { block_ordered_at = ++now; }
void order_warp() { warp_ordered_at[accessor / kLanes] = ++now; }
void pass_dependencies() { passed_dependencies[accessor] = true; }

void check_access(const void* address, size_t bytes, Access access) {
  if (holds(own_stack, address, bytes) || bytes == 0) return;
  if (!holds(window, address, 1)) return touch_global(address, bytes, access);
  const size_t offset = static_cast<const std::byte*>(address) - window;
  touch_shared(offset, bytes, access, own_touch());
  if (access == Access::kRead)
    for (size_t at = offset; at < offset + bytes; ++at) bytes_read.emplace_back(at, window[at]);
}

std::byte* shared_at(Register offset, size_t bytes, Access access) {
  expect_aligned(offset, bytes);
  touch_shared(offset, bytes, access, own_touch());
  return window + offset;
}

const std::byte* shared_for_warp(Register offset, size_t bytes) {
  expect_aligned(offset, bytes);
  touch_shared(offset, bytes, Access::kRead, {now, own_touch().warp, kSeveral});
  return window + offset;
}

void begin_copy(Register to, const void* from, size_t bytes, size_t given) {
  if (given > bytes) fault(format("copies {} bytes to a place of {}", given, bytes));
  expect_aligned(reinterpret_cast<uintptr_t>(from), bytes);
  check_access(from, given, Access::kRead);
  shared_at(to, bytes, Access::kWrite);
  if (copy_groups[accessor].empty()) copy_groups[accessor].emplace_back();
  std::memcpy(copy_groups[accessor].back().emplace_back(Copy{to, bytes}).data, from, given);
  for (Cell& cell : std::span(cells + to, bytes)) cell.state = Cell::State::kAwaitsCopy;
}

void close_copy_group() { copy_groups[accessor].resize(std::max<size_t>(copy_groups[accessor].size(), 1) + 1); }

void wait_for_copy_groups(size_t pending) {
  // The last group is still open.
  for (auto& groups = copy_groups[accessor]; groups.size() > pending + 1; groups.pop_front())
    for (const Copy& copy : groups.front()) {
      end_wait(copy);
      std::memcpy(shared_at(copy.to, copy.bytes, Access::kWrite), copy.data, copy.bytes);
    }
}

char* dynamic_shared_memory() { return reinterpret_cast<char*>(variables.front().data()); }

void* static_shared_memory(const void* declaration, unsigned long bytes) {
  std::byte*& place = declared[declaration];
  if (!place) place = add_variable(bytes);
  return place;
}

unsigned offset_in_shared_memory(const void* pointer) {
  if (!holds(window, pointer, 1)) fault("takes a pointer to other memory for one to shared memory");
  return static_cast<const std::byte*>(pointer) - window;
}

Register load_atomically(const void* place, unsigned long bytes) {
  expect_aligned(reinterpret_cast<uintptr_t>(place), bytes);
  check_access(place, bytes, Access::kAtomic);
  Register value = 0;
  std::memcpy(&value, place, bytes);
  return value;
}

void store_atomically(void* place, unsigned long bytes, Register value) { std::memcpy(place, &value, bytes); }

#pragma GCC visibility push(default)
extern "C" {

#define TENON_ACCESSES_OF(bytes)                                                                    \
  void __asan_load##bytes##_noabort(void* address) { check_access(address, bytes, Access::kRead); } \
  void __asan_store##bytes##_noabort(void* address) { check_access(address, bytes, Access::kWrite); }
TENON_ACCESSES_OF(1)
TENON_ACCESSES_OF(2)
TENON_ACCESSES_OF(4)
TENON_ACCESSES_OF(8)
TENON_ACCESSES_OF(16)
#undef TENON_ACCESSES_OF
void __asan_loadN_noabort(void* address, long bytes) { check_access(address, bytes, Access::kRead); }
void __asan_storeN_noabort(void* address, long bytes) { check_access(address, bytes, Access::kWrite); }
void __asan_handle_no_return() {}

void* __asan_memcpy(void* to, const void* from, size_t bytes) {
  check_access(from, bytes, Access::kRead), check_access(to, bytes, Access::kWrite);
  return std::memmove(to, from, bytes);
}
void* __asan_memset(void* to, int value, size_t bytes) {
  check_access(to, bytes, Access::kWrite);
  return std::memset(to, value, bytes);
}

void __ubsan_handle_type_mismatch_v1_abort(void*, void*) { fault("uses an address that is not aligned to its type"); }
void __ubsan_handle_out_of_bounds_abort(void*, void*) { fault("indexes an array out of bounds"); }
void __ubsan_handle_add_overflow_abort(void*, void*, void*) { fault("overflows a signed sum"); }
void __ubsan_handle_sub_overflow_abort(void*, void*, void*) { fault("overflows a signed difference"); }
void __ubsan_handle_mul_overflow_abort(void*, void*, void*) { fault("overflows a signed product"); }
void __ubsan_handle_negate_overflow_abort(void*, void*) { fault("negates the least integer"); }
void __ubsan_handle_divrem_overflow_abort(void*, void*, void*) { fault("divides by zero, or overflows a quotient"); }
void __ubsan_handle_shift_out_of_bounds_abort(void*, void*, void*) { fault("shifts out of range"); }
}
#pragma GCC visibility pop

}  // namespace tenon::emulator
