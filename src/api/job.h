// The one path from options to an engine. A job is a file and a request that the compiler can take as they are.
#pragma once

#include "api/options.h"

namespace tenon {

struct BuildJob {
  ModelFile file;  ///< With its plugins and its scales.
  BuildRequest request;
  std::vector<std::string> files_to_keep;
};

/// The options given, over those that the file saved if it is an engine. Its `notice` is never empty.
/// Throws as `require_trust` does, so the file must not have the options' plugins yet.
BuildRequest request_for(const ModelFile& file, const EngineOptions& options);

/// Throws OptionError if there are plugins and the file is an engine.
ModelFile with_plugins(ModelFile file, const EngineOptions& options);

/// Adds the plugins, finds the scales, and asks for the stages of a classifier or a detector if the model is one.
BuildJob job_to_build(ModelFile file, const EngineOptions& options);

/// Likewise, with no stages, for a file that is to give results. It refuses what `refuse_settled_options` does, made-up
/// scales unless the options are for timing only, and a fallback that they forbid. An engine of format 1 is renewed.
BuildJob job_to_run(ModelFile file, const EngineOptions& options);
/// The same for a file whose results are not used, so that its scales may be made up.
BuildJob job_to_time(ModelFile file, const EngineOptions& options);

/// Throws OptionError if the file is an engine, and the options would change how it was built.
void refuse_settled_options(const ModelFile& file, const EngineOptions& options);

/// Throws kNoDevice if there is neither a GPU nor an architecture to build for.
void require_target(const EngineOptions& options);

/// The files that a build reads and its engine may not replace. An old engine is not among them, since the new one
/// holds all that it did.
std::vector<std::string> files_to_keep(const ModelFile& file, const EngineOptions& options);

/// All that the engine's file holds. Throws kOutOfMemory if a plan passes the options' limit.
EngineContents build_contents(const BuildJob& job, const EngineOptions& options);

/// Writes the file whole or not at all, and gives its plans.
std::vector<Plan> build_engine_file(ModelFile file, const std::string& path, const EngineOptions& options);

/// Throws kOutOfMemory if one context would pass the options' limit.
void check_scratch(size_t scratch_bytes, const EngineOptions& options);

}  // namespace tenon
