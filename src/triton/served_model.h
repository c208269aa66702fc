// One version of a model in a repository.
#pragma once

#include <mutex>

#include "api/session.h"
#include "triton/abi.h"
#include "triton/interface.h"

namespace tenon::triton {

/// The files that a version's folder is searched for, unless the configuration names one.
constexpr std::string_view kEngineFileName = "model.engine";
constexpr std::string_view kModelFileName = "model.onnx";

class ServedModel {
 public:
  /// Reads the file, and completes the server's configuration from it.
  explicit ServedModel(Model* model);

  const Interface& interface() const { return interface_; }
  /// The instances on one device share a session, and so the weights. It is built here if its sizes are known.
  Session session_for(Instance* instance);

 private:
  EngineOptions options_;
  BuildJob job_;
  Interface interface_;
  std::mutex mutex_;
  std::map<std::string, Session> sessions_;  ///< By device.
};

}  // namespace tenon::triton
