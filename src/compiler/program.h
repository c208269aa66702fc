#pragma once

#include <functional>
#include <span>

#include "compiler/schedule.h"
#include "tune/linker.h"

namespace tenon {

/// A schedule's launches, one per task, as a program whose kernels and constants `linker` keeps.
Program link_program(std::string name, const Signature& signature, const Schedule& schedule,
                     std::span<const Launch> launches, const std::function<Bytes(const Launch&)>& image_of,
                     Linker& linker);

}  // namespace tenon
