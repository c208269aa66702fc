// Puts a model into a folder that Triton serves.
#pragma once

#include "triton/interface.h"

namespace tenon::triton {

struct Deployment {
  std::string repository;
  std::string name;
  std::optional<int64_t> max_batch;
  std::optional<int> instances;
};

struct Deployed {
  std::string path;  ///< Of the model's copy.
  int64_t version = 1;
  Interface interface;
};

/// Adds the file as the model's next version, with its plugins and scales, and writes config.pbtxt with the other
/// options. It replaces nothing: it throws kInvalidArgument if the model is there with another configuration.
Deployed add_to_repository(const ModelFile& file, const EngineOptions& options, const Deployment& deployment);

/// The words that serve the repository on this machine alone. Throws kIo if the backend was not installed.
std::vector<std::string> serving_command(const std::string& repository);

}  // namespace tenon::triton
