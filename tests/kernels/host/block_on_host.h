// Runs a kernel whose threads cooperate as host C++. Each thread is a coroutine, and each warp runs as far ahead of the
// others as its barriers allow, so a missing barrier gives a wrong result. Blocks take their warps in either order.
#pragma once

#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

#include "kernels/host/cuda_on_host.h"

#define __shared__ static

namespace {

enum class Waits { kWarp, kBlock, kEnded };

struct HostThread {
  ucontext_t context;
  Waits waits;
  unsigned long long offered;
  alignas(64) char stack[32 << 10];
};

HostThread host_threads[1024];
ucontext_t scheduler;
// What the lanes of each warp offered at its last exchange.
unsigned long long exchanged[1024];
void (*thread_body)();

// The sanitizer's own swapcontext is slow, and warns.
__attribute__((no_sanitize("address"))) void switch_to(ucontext_t* from, const ucontext_t* to) {
  volatile bool resumed = false;
  getcontext(from);
  if (resumed) return;
  resumed = true;
  setcontext(to);
}

void wait_for(Waits what) {
  host_threads[threadIdx.x].waits = what;
  switch_to(&host_threads[threadIdx.x].context, &scheduler);
}

const unsigned long long* exchange(unsigned long long value) {
  host_threads[threadIdx.x].offered = value;
  wait_for(Waits::kWarp);
  return exchanged + threadIdx.x / 32 * 32;
}

void expect_together(unsigned first, unsigned count) {
  for (unsigned i = first; i < first + count; ++i) {
    if (host_threads[i].waits == host_threads[first].waits) continue;
    std::fprintf(stderr, "threads %u and %u wait for different things\n", first, i);
    std::abort();
  }
}

void run_warp(unsigned first) {
  do {
    for (threadIdx.x = first; threadIdx.x < first + 32; ++threadIdx.x)
      switch_to(&scheduler, &host_threads[threadIdx.x].context);
    expect_together(first, 32);
    for (unsigned i = first; i < first + 32; ++i) exchanged[i] = host_threads[i].offered;
  } while (host_threads[first].waits == Waits::kWarp);
}

void run_block(unsigned threads) {
  for (unsigned i = 0; i < threads; ++i) {
    HostThread& thread = host_threads[i];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    makecontext(&thread.context, +[] { thread_body(), wait_for(Waits::kEnded); }, 0);
  }
  do {
    for (unsigned first = 0; first < threads; first += 32) run_warp(blockIdx.x % 2 ? threads - 32 - first : first);
    expect_together(0, threads);
  } while (host_threads[0].waits == Waits::kBlock);
}

void __syncwarp() { wait_for(Waits::kWarp); }
void __syncthreads() { wait_for(Waits::kBlock); }
template <class Word>
Word __shfl_xor_sync(unsigned, Word value, int distance) {
  return static_cast<Word>(exchange(value)[threadIdx.x % 32 ^ distance]);
}
template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  return __builtin_bit_cast(T, static_cast<unsigned>(exchange(__builtin_bit_cast(unsigned, value))[lane % 32]));
}
unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned long long* const votes = exchange(vote);
  unsigned all = 0;
  for (int lane = 0; lane < 32; ++lane) all |= static_cast<unsigned>(votes[lane]) << lane;
  return all;
}
int __popc(unsigned bits) { return __builtin_popcount(bits); }
int __ffs(unsigned bits) { return __builtin_ffs(static_cast<int>(bits)); }
int atomicAdd(int* to, int value) { return std::exchange(*to, *to + value); }
unsigned long long atomicExch(unsigned long long* to, unsigned long long value) { return std::exchange(*to, value); }

template <class... Parameters>
void launch_blocks_on_host(void (*kernel)(Parameters...), void** arguments, unsigned blocks, unsigned threads) {
  static decltype(kernel) running;
  static void** its_arguments;
  gridDim.x = blocks;
  running = kernel, its_arguments = arguments;
  thread_body = [] { call_kernel(running, its_arguments, std::index_sequence_for<Parameters...>()); };
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block(threads);
}

}  // namespace
