#include "base/precision.h"

#include <array>

namespace tenon {
namespace {

constexpr auto kPrecisionNames = std::to_array<std::string_view>({"fp32", "tf32", "fp16", "bf16", "int8", "fp8"});

}  // namespace

std::string_view name_of(Precision precision) { return kPrecisionNames.at(static_cast<size_t>(precision)); }

std::optional<Precision> precision_from_name(std::string_view name) {
  for (size_t i = 0; i < kPrecisionNames.size(); ++i)
    if (kPrecisionNames[i] == name) return static_cast<Precision>(i);
  return std::nullopt;
}

}  // namespace tenon
