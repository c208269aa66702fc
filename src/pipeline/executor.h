#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/signature.h"
#include "tenon/runtime.h"

namespace tenon {

/// Follows the network. Its inputs are outputs of the network, by name, and small tensors that the caller gives.
constexpr std::string_view kDecodeProgram = "decode";

/// An engine's text by topic.
using Settings = std::map<std::string, std::string>;

/// Runs a network on host tensors, wherever it lives. Belongs to one thread at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  /// The network's.
  virtual const Signature& signature() const = 0;
  virtual const Settings& settings() const = 0;
  virtual TensorMap run(const TensorMap& inputs) = 0;
  /// Runs the program `stage` on `inputs`, then the network on its outputs, which are the network's inputs in order.
  virtual TensorMap run_after(std::string_view stage, const TensorMap& inputs) = 0;
};

/// What passes between a stage and the network stays on the GPU.
std::unique_ptr<Executor> gpu_executor(const Engine& engine);

}  // namespace tenon
