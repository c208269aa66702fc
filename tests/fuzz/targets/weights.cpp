// A .safetensors file.
#include "base/tensor.h"
#include "harness.h"
#include "tenon/network.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  accepts([&] {
    for (const auto& [name, tensor] : read_weights(as_file(input))) to_doubles(tensor);
  });
}

}  // namespace tenon::fuzz
