// From a file that is a model or an engine to something that runs.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "compiler/check/check.h"
#include "runtime/executor.h"

namespace tenon {

/// An ONNX model or an engine, told apart by content. Exactly one of the two is set. It is a snapshot: what
/// becomes of the files afterwards does not matter.
struct ModelFile {
  std::optional<SourceModel> model;
  std::optional<EngineFile> engine;
  bool is_trusted = false;  ///< Any CUDA source in the model is the caller's own, or has been accepted before.

  static ModelFile open(const std::string& path);
  /// `name` is what messages call it.
  static ModelFile from_bytes(Bytes bytes, std::string name);
  const std::string& name() const { return model ? model->name : engine->name(); }
  /// The model, or the one inside the engine. Throws kUnsupported for a stripped engine.
  SourceModel source() const;
};

/// A model as graphs, before any optimisation.
struct Graphs {
  std::vector<NamedGraph> programs;  ///< The network first.
  Settings settings;                 ///< Starts as the engine's, if the model came from one.
  std::map<std::string, std::string> metadata;
  std::set<std::string> unbounded;  ///< As the import gives them.
};

struct BuildRequest {
  /// For an engine, start from `saved_build_options`.
  BuildOptions options;
  BuildEnvironment environment;
  /// Adds programs around the network, and their settings. May be empty.
  std::function<void(Graphs&)> add_stages;
  CheckOptions check;
};

/// Imports the source and adds the stages.
Graphs import_graphs(const ModelFile& file, const BuildRequest& request);

/// The plans and the settings, without the source. The precision is checked as `compile_and_check` does.
EngineContents build_engine(const ModelFile& file, const BuildRequest& request);
/// The nodes that such a build of the file's `graphs` widens.
std::set<std::string> widened_by_check(const ModelFile& file, const Graphs& graphs, const BuildRequest& request);

/// Says why the engine has no plan for the request's GPU, and that it is being rebuilt. A stripped one throws kNoPlan.
void announce_no_plan(const EngineFile& engine, const BuildRequest& request);

/// An engine with a plan for the request's GPU: the file itself if it has one, or else one built in memory.
EngineFile engine_for_device(const ModelFile& file, const BuildRequest& request);

/// What the CPU backend runs: the graphs, optimised.
Graphs graphs_for_cpu(const ModelFile& file, const BuildRequest& request);

/// Runs on the request's GPU, or on the CPU if it names none.
std::unique_ptr<Executor> open_executor(const ModelFile& file, const BuildRequest& request);

}  // namespace tenon
