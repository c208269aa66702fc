#pragma once

#include "compiler/schedule.h"
#include "kernels/task/candidate.h"

namespace tenon {

/// Takes out of the schedules the groups whose results no chosen kernel reads, such as the order of a sparse tensor's
/// rows, which only some kernels need. `launches` has one for each group. Gives those of the groups that stay.
std::vector<Launch> drop_unread_steps(std::span<Schedule* const> schedules, std::vector<Launch> launches);

}  // namespace tenon
