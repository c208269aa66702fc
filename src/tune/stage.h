// Times whole programs that are made of the same kernels and constants.
#pragma once

#include "engine/plan.h"
#include "runtime/state.h"

namespace tenon {

/// A plan on the GPU, with made-up inputs at their typical shape. Its programs have the same ports, and no script.
class Stage {
 public:
  Stage(Plan plan, int device);

  int64_t arena_bytes() const { return memory_.arena.bytes; }

  /// A program that is ready to run. It need not be the plan's, but needs nothing that those do not.
  class Act {
   public:
    Act(const Stage& stage, Program program);
    Act(const Act&) = delete;

    /// Runs for about so long. Gives the time of a run in the later part of that, when the GPU's clock has followed.
    double time_us(double window_ms);

   private:
    const Stage& stage_;
    const Program program_;
    FaultRecords faults_;
    std::optional<BoundProgram> bound_;
    double last_us_ = 0;
  };

 private:
  Engine engine_;
  Stream stream_;
  DeviceBuffer arena_;
  std::vector<DeviceBuffer> ports_;
  std::vector<int64_t> symbols_;
  Memory memory_;
};

}  // namespace tenon
