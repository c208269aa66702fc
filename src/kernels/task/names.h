#pragma once

#include <string>
#include <string_view>

#include "kernels/task/task.h"

namespace tenon {

/// What profilers and debuggers call a task's kernel of one family, such as "tenon_conv3x3_64to64_wgmma". It holds our
/// own words and only numbers that the kernel's source holds anyway, so layers that could share a kernel still do.
std::string kernel_name(const Task& task, std::string_view family);

}  // namespace tenon
