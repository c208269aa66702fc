// Runs kernels on the host, down to the single PTX instruction, and is strict wherever a GPU would let a fault pass.
//
// Threads are coroutines (threads.cpp). Every load and store goes through memory.cpp, which knows the bounds of each
// buffer and finds races in shared memory by the barriers between two accesses, not by the luck of their order.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "kernels/host/machine.h"

namespace tenon::emulator {

/// A kernel compiled as host code. See host_kernels.h.
struct HostKernel {
  void (*entry)(const Register* arguments);
  /// The library that holds it, with its tables.
  const std::byte* begin;
  const std::byte* end;
};

/// A buffer that a kernel may touch.
struct Region {
  enum class Use { kConstant, kRead, kReadAndWrite };
  std::span<const std::byte> bytes;
  Use use = Use::kReadAndWrite;
};

struct Grid {
  HostKernel kernel;
  Triple blocks = {1, 1, 1};
  int threads = 32;
  int shared_bytes = 0;
  /// As on Hopper and later, where a kernel starts before those that it depends on have ended.
  bool starts_early = false;
  std::vector<Register> arguments;
  std::vector<Region> regions;
};

/// Throws at a kernel's first fault, with the thread and the lines of source. One grid runs at a time.
void run_grid(const Grid& grid);

// The rest is between the emulator's files.

constexpr int kLanes = 32;
constexpr int kMostThreads = 1024;

/// Ends the grid, from within one of its threads.
[[noreturn]] void fault(std::string what);

struct Instruction;
/// Each lane's registers; null for one that has ended.
using WarpRegisters = std::array<Register*, kLanes>;
/// Waits for the warp's other lanes to come to the same instruction, which `run` then does once for them all.
void join_warp(const Instruction& instruction, Register* registers,
               void (*run)(const Instruction&, const WarpRegisters&));
void join_block();
/// Lets all other threads run.
void sleep();

void start_memory(const Grid& grid);
void start_block_memory();
void end_block_memory();
/// From now on, accesses are this thread's.
void enter_thread(int thread, std::span<const std::byte> stack);
void leave_thread();
/// What the block's threads, or those of the running thread's warp, did so far comes before all that they do next.
void order_block();
void order_warp();
void pass_dependencies();

enum class Access { kRead, kWrite, kAtomic };
void check_access(const void* address, size_t bytes, Access access);
/// The checked place of an address in shared memory, which is aligned to `bytes`.
std::byte* shared_at(Register offset, size_t bytes, Access access);
/// The same for a read whose result any lane of the warp may get.
const std::byte* shared_for_warp(Register offset, size_t bytes);

/// An asynchronous copy lands as late as it may, and until then no one may touch its target.
void begin_copy(Register to, const void* from, size_t bytes, size_t given);
void close_copy_group();
void wait_for_copy_groups(size_t pending);

}  // namespace tenon::emulator
