// The runtime's test kernels, as the stand-in driver runs them. tests/runtime_gpu has their CUDA twins.
#include <cstdint>
#include <cstring>

#pragma GCC visibility push(default)
extern "C" {

extern const unsigned axpy_argument_bytes[] = {8, 8, 8, 8, 4, 0};
void axpy(void** arguments, const unsigned* /*grid*/, unsigned /*threads*/) {
  const auto pointer = [&](int index) { return *static_cast<float**>(arguments[index]); };
  const int count = *static_cast<int*>(arguments[4]);
  for (int i = 0; i < count; ++i) pointer(3)[i] = *pointer(0) * pointer(1)[i] + pointer(2)[i];
}

/// Writes out the first two words of a tensor map, then an integer of 8 bytes.
extern const unsigned report_argument_bytes[] = {128, 8, 8, 0};
void report(void** arguments, const unsigned* /*grid*/, unsigned /*threads*/) {
  auto* output = *static_cast<uint64_t**>(arguments[2]);
  std::memcpy(output, arguments[0], 16);
  std::memcpy(output + 2, arguments[1], 8);
}
}
#pragma GCC visibility pop
