// An .npy, .npz or .tensor file.
#include "base/tensor.h"
#include "harness.h"
#include "io/numpy_file.h"
#include "io/tensor_file.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  accepts([&] { to_doubles(parse_npy(input, "array")); });
  accepts([&] { to_doubles(parse_tensor_file(input, "array")); });
  accepts([&] {
    for (const auto& [name, tensor] : read_npz(as_file(input))) to_doubles(tensor);
  });
}

}  // namespace tenon::fuzz
