// A user's kernel among our own, which may lie in any layout and be stored in another type.
#pragma once

#include "compiler/stages.h"

namespace tenon {

/// The plugin's task, with the copies that make its operands dense and of the types that it was declared with.
std::vector<Task> plugin_tasks(const Custom& op, std::span<const View> inputs, const View& output,
                               const Allocate& allocate);

View unpacked(const View& bytes, const Unpack& op, const Shape& shape);

/// Throws kInvalidArgument if a step needs more shared memory than the target has, as only a plugin's can.
void check_plugins_fit(const Plan& plan, const Target& target);

}  // namespace tenon
