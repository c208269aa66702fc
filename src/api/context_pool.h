#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "tenon/runtime.h"

namespace tenon {

/// The contexts of one engine's network, lent to any number of threads. Each serves one stream, which keeps its runs
/// in order with no event. When no more may be made, the one that has been idle longest changes streams.
class ContextPool {
 public:
  using Shapes = std::vector<std::vector<int64_t>>;

  ContextPool(Engine engine, size_t most) : engine_(std::move(engine)), most_(most) {}
  /// Waits for the runs that are still queued.
  ~ContextPool();

  TensorMap run(const TensorMap& inputs);
  /// As `Context::enqueue`. Gives the outputs' true shapes if the data made any smaller than its bound.
  std::optional<Shapes> enqueue(const Shapes& input_shapes, std::span<const void* const> inputs,
                                std::span<void* const> outputs, StreamHandle stream);

 private:
  struct Queue {
    StreamHandle stream = nullptr;
    std::thread::id thread;  ///< For the handle that names another stream in each thread.
    friend bool operator==(const Queue&, const Queue&) = default;
  };
  struct Slot {
    Context context;
    std::optional<Queue> queue;  ///< Nothing for `run`, which leaves no work behind.
    std::optional<Shapes> input_shapes;
    bool busy = false;
  };
  class Loan;

  std::list<Slot>::iterator find_slot(const std::optional<Queue>& queue);

  const Engine engine_;
  const size_t most_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::list<Slot> slots_;  ///< The most recently used last.
};

}  // namespace tenon
