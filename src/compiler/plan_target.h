// Which GPU each plan of a build is made for, and with which NVRTC.
#pragma once

#include "compiler/compiler.h"
#include "jit/jit.h"

namespace tenon {

struct PlanTarget {
  Target target;
  KernelConsumer consumer;
  bool is_tuned = false;  ///< On the environment's GPU.
};

/// For one of `architectures_of(environment)`. Throws if the precision or every NVRTC is wrong for it, and gives a
/// notice where the plan will be less than was asked for.
PlanTarget plan_target(const std::string& arch, const BuildOptions& options, const BuildEnvironment& environment);

/// Throws kOutOfMemory if the plan is for a card, or for the GPU here, that cannot hold it. An architecture's name
/// stands for GPUs of every size, so that gives a notice, and only if none that Tenon knows could.
void check_plan_fits(const Plan& plan, const BuildEnvironment& environment);

/// Whether the environment has a GPU that is meant to run such a plan, and a driver that can compile it if it is PTX.
bool runs_here(const std::string& arch, const BuildEnvironment& environment);

}  // namespace tenon
