// A part of a model that Tenon has taken, as ONNX Runtime runs it: one fused node.
#pragma once

#include <mutex>

#include "hosts/lane.h"
#include "onnxruntime/api.h"

namespace tenon::ort {

/// Any number of threads may run it at once.
class FusedPart : public OrtNodeComputeInfo {
 public:
  struct Wiring {
    std::vector<std::string> inputs;  ///< The fused node's, which the model's ports are named after.
    std::vector<std::string> outputs;
    std::optional<StreamHandle> stream;  ///< The application's, if it gave one.
    std::function<void()> once_placed;   ///< Called when every node of the session has its provider.
  };

  FusedPart(Session session, EngineOptions options, Wiring wiring);

 private:
  void run(Ort::KernelContext context);
  Session::State& session_for(std::span<const HostedInput> inputs);

  const Session session_;
  const EngineOptions options_;
  const Wiring wiring_;
  std::vector<size_t> input_places_;  ///< By the session's input, its place among the node's.
  std::vector<OpenInput> declared_;   ///< Empty unless the session follows its calls.

  std::mutex mutex_;
  std::optional<Session> undeclared_;
  std::vector<Lane> idle_lanes_;
};

}  // namespace tenon::ort
