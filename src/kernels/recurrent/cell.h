// What every kernel of a recurrent layer has in its Problem.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/codegen/writer.h"

namespace tenon {

int most_gates(const Recur& op);

/// Adds `name`(phase), which gives `values[phase]` as a constant.
void write_by_phase(KernelWriter& writer, std::string_view name, const std::vector<int>& values);

/// Adds the sizes, the operands but for the weights, the output, `start` and `advance`. With `approximates`, the
/// activations are those of device/quick_math.cuh.
void write_cell(KernelWriter& writer, const Task& task, bool approximates);

}  // namespace tenon
