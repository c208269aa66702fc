// The .tensor files of NVIDIA's lidar tools: a mark, the rank, a type code and the sizes as little-endian int32, then
// the elements in row-major order.
#pragma once

#include "base/file.h"
#include "tenon/tensor.h"

namespace tenon {

bool is_tensor_file(const Bytes& bytes);
/// Damage throws kInvalidFile. `name` is what messages call it.
Tensor parse_tensor_file(const Bytes& bytes, const std::string& name);
/// A .tensor or a .npy file, told apart by content.
Tensor read_array(const std::string& path);

/// Bools become uint8, and floats that the format lacks float32. Throws kUnsupported for float64.
void write_tensor_file(const Tensor& tensor, AtomicFile& file);

}  // namespace tenon
