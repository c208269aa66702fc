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

class Overflow;

/// Runs a model's programs on host tensors, wherever it lives. Belongs to one thread at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Null if there is no such program.
  virtual const Signature* find_program(std::string_view name) const = 0;
  const Signature& signature() const { return *find_program(kNetworkProgram); }
  virtual const Settings& settings() const = 0;
  /// An executor with no engine lets any number of threads call this at once.
  virtual TensorMap run_program(std::string_view name, const TensorMap& inputs) = 0;
  TensorMap run(const TensorMap& inputs) { return run_program(kNetworkProgram, inputs); }
  /// Null unless it runs on a GPU.
  virtual const Engine* engine() const { return nullptr; }
  /// After `failed`, which was its engine, has overflowed on these inputs of the network: whether it now has another
  /// engine to try. Any thread may call it. `failed` stays valid.
  virtual bool widen(const Engine& /*failed*/, const Overflow& /*overflow*/, const TensorMap& /*inputs*/) {
    return false;
  }
};

std::unique_ptr<Executor> gpu_executor(const Engine& engine);

}  // namespace tenon
