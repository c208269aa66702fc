// Blocks run one after another. In a block, each warp runs as far ahead of the others as its barriers allow, and
// blocks take their warps and lanes in either order.
#undef _FORTIFY_SOURCE  // It refuses a jump to another stack.
#include <dlfcn.h>
#include <execinfo.h>
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <memory>
#include <utility>

#include "base/error.h"
#include "kernels/host/emulator.h"

namespace tenon::emulator {
namespace {

enum class Waits { kNothing, kWarp, kBlock, kEnded };

/// An odd size, so that the tops of the stacks do not share a set of the cache.
constexpr size_t kStackBytes = (128 << 10) + 320;
constexpr size_t kMostArguments = 256;
/// A warp gives way after so many instructions of all its lanes, in case it loops on what another has yet to write.
constexpr int kMostStepsInTurn = 4096;
constexpr int kMostIdleRounds = 1000;

// A switch is _longjmp, since swapcontext makes a system call.
struct Thread {
  std::jmp_buf start;
  std::jmp_buf resume;
  bool started;
  Waits waits;
  const Instruction* instruction;
  void (*run)(const Instruction&, const WarpRegisters&);
  Register* registers;
  std::unique_ptr<std::byte[]> stack;
};

Thread threads[kMostThreads];
std::jmp_buf scheduler, abandoned;
const Grid* running_grid;
Triple running_block;
int running;
std::string fault_text;

void wait_for(Waits what) {
  leave_thread();
  threads[running].waits = what;
  if (_setjmp(threads[running].resume) == 0) _longjmp(scheduler, 1);
}

void run_thread() {
  Register arguments[kMostArguments];
  std::ranges::copy(running_grid->arguments, arguments);
  running_grid->kernel.entry(arguments);
  wait_for(Waits::kEnded);
}

void make_thread(int index) {
  running = index;
  threads[index].stack.reset(new std::byte[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = threads[index].stack.get(), .ss_size = kStackBytes};
  const auto park = [] {
    if (_setjmp(threads[running].start) == 0) _longjmp(scheduler, 1);
    run_thread();
  };
  makecontext(&context, +park, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

void become(int index) {
  running = index;
  enter_thread(index, {threads[index].stack.get(), kStackBytes});
}

[[gnu::noinline]] void resume(int index) {
  become(index);
  Thread& thread = threads[index];
  if (_setjmp(scheduler) == 0) _longjmp(std::exchange(thread.started, true) ? thread.resume : thread.start, 1);
}

/// Does the instruction that the lanes wait at, if all that are left do.
bool step_together(int first) {
  WarpRegisters registers = {};
  int leader = -1;
  for (int index = first; index < first + kLanes; ++index) {
    const Thread& thread = threads[index];
    if (thread.waits == Waits::kEnded) continue;
    if (thread.waits != Waits::kWarp || (leader >= 0 && thread.instruction != threads[leader].instruction))
      return false;
    registers[index - first] = thread.registers;
    leader = index;
  }
  if (leader < 0) return false;
  become(leader);
  threads[leader].run(*threads[leader].instruction, registers);
  for (int lane = 0; lane < kLanes; ++lane)
    if (registers[lane]) threads[first + lane].waits = Waits::kNothing;
  return true;
}

void run_warp(int first, bool backwards) {
  int steps = 0;
  do {
    for (int i = 0; i < kLanes; ++i)
      if (const int index = first + (backwards ? kLanes - 1 - i : i); threads[index].waits == Waits::kNothing)
        resume(index);
  } while (step_together(first) && ++steps < kMostStepsInTurn);
}

void run_block(unsigned order) {
  const int warps = (running_grid->threads + kLanes - 1) / kLanes;
  const std::span block(threads, warps * kLanes);
  for (int i = 0; i < warps * kLanes; ++i)
    threads[i].started = false, threads[i].waits = i < running_grid->threads ? Waits::kNothing : Waits::kEnded;
  const auto any = [&](Waits what) { return std::ranges::find(block, what, &Thread::waits) != block.end(); };
  start_block_memory();
  for (int idle_rounds = 0; any(Waits::kNothing);) {
    for (int i = 0; i < warps; ++i) run_warp((order % 2 == 1 ? warps - 1 - i : i) * kLanes, order / 2 % 2 == 1);
    if (any(Waits::kNothing)) {
      if (++idle_rounds > kMostIdleRounds)
        fault("loops for ever, or waits for what neither its own block nor an earlier one writes");
      continue;
    }
    if (any(Waits::kWarp)) {
      running = static_cast<int>(std::ranges::find(block, Waits::kWarp, &Thread::waits) - block.begin());
      fault("waits at an instruction that other lanes of its warp never come to");
    }
    order_block();
    for (Thread& thread : block)
      if (thread.waits == Waits::kBlock) thread.waits = Waits::kNothing;
    idle_rounds = 0, ++order;
  }
  end_block_memory();
}

/// The lines of the kernel that the running thread is in, innermost first.
std::string source_lines() {
  void* frames[32];
  const HostKernel& kernel = running_grid->kernel;
  std::string offsets;
  for (const void* frame : std::span(frames, backtrace(frames, std::size(frames))))
    if (const auto* place = static_cast<const std::byte*>(frame); place > kernel.begin && place < kernel.end)
      offsets += format(" {:x}", place - 1 - kernel.begin);
  Dl_info library;
  if (offsets.empty() || dladdr(kernel.begin, &library) == 0) return "";
  std::string lines;
  if (FILE* const pipe = popen(format("addr2line -s -e '{}'{}", library.dli_fname, offsets).c_str(), "r")) {
    for (char line[256]; std::fgets(line, sizeof line, pipe);) lines += format("  at {}", line);
    pclose(pipe);
  }
  return lines;
}

}  // namespace

Triple thread_index() { return {static_cast<unsigned>(running), 0, 0}; }
Triple block_index() { return running_block; }
Triple block_size() { return {static_cast<unsigned>(running_grid->threads), 1, 1}; }
Triple grid_size() { return running_grid->blocks; }

void fault(std::string what) {
  fault_text = format("thread {} of block ({}, {}, {}) {}\n{}", running, running_block.x, running_block.y,
                      running_block.z, std::exchange(what, {}), source_lines());
  _longjmp(abandoned, 1);
}

void join_warp(const Instruction& instruction, Register* registers,
               void (*run)(const Instruction&, const WarpRegisters&)) {
  Thread& thread = threads[running];
  thread.instruction = &instruction, thread.registers = registers, thread.run = run;
  wait_for(Waits::kWarp);
}

void join_block() { wait_for(Waits::kBlock); }
void sleep() { wait_for(Waits::kNothing); }

void run_grid(const Grid& grid) {
  TENON_ASSERT(grid.threads <= kMostThreads && grid.arguments.size() <= kMostArguments);
  for (int i = 0; i < grid.threads; ++i)
    if (!threads[i].stack) make_thread(i);
  running_grid = &grid;
  start_memory(grid);
  if (_setjmp(abandoned) != 0) fail(ErrorCode::kDevice, "{}", fault_text);
  unsigned order = 0;
  for (running_block.z = 0; running_block.z < grid.blocks.z; ++running_block.z)
    for (running_block.y = 0; running_block.y < grid.blocks.y; ++running_block.y)
      for (running_block.x = 0; running_block.x < grid.blocks.x; ++running_block.x) run_block(order++);
}

}  // namespace tenon::emulator
