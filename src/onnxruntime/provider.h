// The provider of one session.
#pragma once

#include "onnxruntime/graphs.h"
#include "onnxruntime/part.h"

namespace tenon::ort {

class Provider : public OrtEp {
 public:
  /// `logger` must outlive it. Throws kInvalidArgument for a wrong option.
  Provider(const OrtSessionOptions* session_options, const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support);
  /// Sets `context_node` if the session saves a compiled model.
  std::unique_ptr<FusedPart> compile(Ort::ConstGraph graph, Ort::ConstNode fused, Ort::Node& context_node);
  void say_what_was_left();
  std::string setting(const std::string& key) const;

  std::unordered_map<std::string, std::string> settings_;  ///< The session's configuration.
  EngineOptions options_;
  std::optional<StreamHandle> stream_;
  std::vector<onnx::Declaration> model_inputs_;

  struct LeftNode {
    std::string type;
    std::string reason;
  };
  /// By label. ONNX Runtime offers a graph again after it has put functions' bodies in the place of nodes that nobody
  /// took, so nothing is said until it has finished.
  std::map<std::string, LeftNode> left_;
  std::map<std::string, LeftNode> left_in_subgraphs_;
  std::once_flag said_;
};

}  // namespace tenon::ort
