#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tenon {

/// How an engine stores inner tensors and multiplies. Sums are float32 in all of them.
enum class Precision : uint8_t {
  kFp32,  ///< Exact float32, even where the model has narrower floats.
  kTf32,  ///< The model's own types; float32 operands of matrix products are rounded to 10 bits of mantissa.
  kFp16,
  kBf16,
  kInt8,  ///< As kFp16, for a model whose quantised layers must be there to run in 8 bits.
  kFp8,
};

/// Another precision for the nodes and tensors whose names match a shell pattern.
struct LayerPrecision {
  std::string pattern;
  Precision precision = Precision::kFp32;
};

inline bool is_8_bit(Precision precision) { return precision >= Precision::kInt8; }

/// "fp32", "tf32", "fp16", "bf16", "int8" or "fp8".
std::string_view name_of(Precision precision);
std::optional<Precision> precision_from_name(std::string_view name);

}  // namespace tenon
