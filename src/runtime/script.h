#pragma once

#include <functional>
#include <list>
#include <vector>

#include "driver/resources.h"
#include "runtime/bound_program.h"

namespace tenon {

/// Plays the host's part in a program that has a script. All of this needs a DeviceScope.
class Script {
 public:
  /// Puts a segment's launches in the stream.
  using Launcher = std::function<void(BoundProgram&)>;

  /// `engine` and `program` must outlive this.
  Script(const Engine::State& engine, const Program& program);

  /// Gives the symbols' values at the end of the run, whose last segments may still be in the stream.
  std::vector<int64_t> run(std::vector<int64_t> symbols, const Memory& memory, CUstream stream, const Launcher& launch);

 private:
  BoundProgram& bound_for(size_t at, const std::vector<int64_t>& symbols, const Memory& memory);
  int64_t read(const Address& address, std::span<const int64_t> symbols, const Memory& memory, CUstream stream);

  const Engine::State& engine_;
  const Program& program_;
  /// By host step: one for each choice of steps that a segment skips, the most recently used first.
  std::vector<std::list<BoundProgram>> bindings_;
  PinnedBuffer word_;
};

/// Shapes that no output exceeds, whatever the run does with the symbols that stand in no input's shape.
std::vector<std::vector<int64_t>> output_bounds(const Signature& signature, std::span<const int64_t> symbol_values);

}  // namespace tenon
