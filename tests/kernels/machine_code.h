// A check of Hopper's machine code that needs no GPU, for the mistake of ptxas that `keep_held_until_here` avoids.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tenon::testing {

/// A cubin's instructions, as nvdisasm lists them.
std::string disassemble(std::span<const std::byte> cubin);

struct HeldOperands {
  int count = 0;                     ///< Of the wgmma instructions that take their left operand from registers.
  std::vector<std::string> carried;  ///< Those that read one of them as an earlier turn of their loop left it.
};
HeldOperands held_operands_of(const std::string& listing);

}  // namespace tenon::testing
