#pragma once

#include <span>
#include <string>
#include <string_view>

#include "kernels/task/task.h"

namespace tenon {

/// What profilers and debuggers call the kernel that runs `function` for the tasks, such as
/// "tenon_conv3x3_64to64_wgmma". It holds our own words and only numbers that the kernel's source holds anyway, so
/// layers that could share a kernel still do.
std::string kernel_name(std::span<const Task> tasks, std::string_view function);

}  // namespace tenon
