// From a model to the contents of an engine file.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/cache.h"
#include "compiler/build_options.h"
#include "compiler/one_token.h"

namespace tenon {

/// Where and how a build runs. Not saved.
struct BuildEnvironment {
  /// The GPU to tune on. Architectures other than its own, and all without it, are built from the cost model.
  std::optional<int> device;
  /// Such as "sm_80". Empty means the device's own.
  std::vector<std::string> architectures;
  std::string cache_folder = default_cache_folder();
  /// If it is not empty, kernels carry line information, and their sources are written to this folder.
  std::string source_folder;
  bool read_only_cache = false;
  /// Both may be empty. They are called from any thread, one call at a time.
  std::function<void(std::string_view title, int done, int total)> progress;
  std::function<void(std::string_view message)> notice;
};

/// One of the folders of the environment's cache.
Cache cache_named(const BuildEnvironment& environment, const std::string& name);
/// Those of the plans that a build makes, each once. Throws kNoDevice if there is none.
std::vector<std::string> architectures_of(const BuildEnvironment& environment);

/// A graph that becomes a program of each plan.
struct NamedGraph {
  std::string name;
  Graph graph;
  /// For people, by the name of a model's node: why its kernel is not as quick as it might be.
  std::map<std::string, std::string> remarks;
  std::optional<OneToken> one_token;
};

/// Optimises and compiles the graphs, the network first, into one plan per architecture. `options.precision` applies
/// to the network alone: the stages around it run in the types they were written in.
std::vector<Plan> compile(std::vector<NamedGraph> graphs, const BuildOptions& options,
                          const BuildEnvironment& environment);

/// Takes an imported network and settles its nodes and their types, and gives its remarks.
std::map<std::string, std::string> prepare_network(Graph& network, const BuildOptions& options);

/// The two halves of `compile`. The first does that for a network that will be a program; the second takes graphs as
/// they are.
void prepare_program(NamedGraph& network, const BuildOptions& options);
std::vector<Plan> compile_prepared(const std::vector<NamedGraph>& graphs, const BuildOptions& options,
                                   const BuildEnvironment& environment);

}  // namespace tenon
