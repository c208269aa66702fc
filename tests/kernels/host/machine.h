// What a kernel that is compiled as host code calls in the emulator. Kernels include it, so it includes nothing.
#pragma once

#pragma GCC visibility push(default)
namespace tenon::emulator {

using Register = unsigned long long;

struct Triple {
  unsigned x, y, z;
};
Triple thread_index();
Triple block_index();
Triple block_size();
Triple grid_size();

/// Runs one PTX instruction, whose operand %i is `registers[i]`. The text must outlive the process's last launch.
void execute(const char* text, Register* registers);

char* dynamic_shared_memory();
/// The block's own copy of the variable that `declaration` stands for.
void* static_shared_memory(const void* declaration, unsigned long bytes);
unsigned offset_in_shared_memory(const void* pointer);

/// The halves of an atomic operation. No other thread runs between them.
Register load_atomically(const void* place, unsigned long bytes);
void store_atomically(void* place, unsigned long bytes, Register value);

}  // namespace tenon::emulator
#pragma GCC visibility pop
