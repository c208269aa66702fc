#pragma once

#include <cstdint>
#include <exception>
#include <span>
#include <string>

namespace tenon {

/// Thrown by the CPU's loops, which do not know their node, for a model's index outside [-size, size).
struct BadIndex : std::exception {
  BadIndex(int64_t index, int64_t size) : index(index), size(size) {}
  int64_t index;
  int64_t size;
};

/// Such as "the layer 'conv1' + 'relu1'". Without origins it is called `name`.
std::string layer_called(std::span<const std::string> origins, std::string_view name);
[[noreturn]] void fail_bad_index(const BadIndex& bad, std::string_view layer);

}  // namespace tenon
