// The parts of the depthwise kernel that a kernel with more members builds on.
#pragma once

#include "kernels/codegen/writer.h"

namespace tenon {

/// One thread's channels and pixels.
struct DepthwiseTile {
  int lanes, height, width;

  std::string details() const { return format("{}x{}x{}", height, width, lanes); }
};

/// Whether the task is a depthwise convolution that threads can take so many channels of.
bool suits_depthwise(const Task& task, int lanes);
/// The threads that the task needs. Those of one tile's channels are neighbours.
Dim depthwise_threads(const Task& task, const DepthwiseTile& tile);
/// Of a thread that loads its tile's whole input at once.
double depthwise_registers(const Task& task, const DepthwiseTile& tile);
double depthwise_instructions(const Task& task, const DepthwiseTile& tile);
/// Adds all that depthwise_thread.cuh needs.
void write_depthwise(KernelWriter& writer, const Task& task, const DepthwiseTile& tile);

}  // namespace tenon
