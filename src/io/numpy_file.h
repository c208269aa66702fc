// NumPy's .npy and .npz files. Damage throws kInvalidFile; arrays of objects, text or records throw kUnsupported.
#pragma once

#include <string>

#include "base/file.h"
#include "tenon/tensor.h"

namespace tenon {

bool is_npy(const Bytes& bytes);

/// A row-major, little-endian copy of the array. `name` is what messages call it.
Tensor parse_npy(const Bytes& bytes, const std::string& name);
Tensor read_npy(const std::string& path);
TensorMap read_npz(const std::string& path);

/// NumPy has no bfloat16 or float8, so such tensors are widened to float32.
void write_npz(const TensorMap& tensors, AtomicFile& file);

}  // namespace tenon
