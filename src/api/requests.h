// From the public options to what the compiler and the tasks take. All throw kInvalidArgument for a wrong value.
#pragma once

#include <algorithm>

#include "compiler/build.h"
#include "tasks/detection/stage.h"
#include "tenon/compiler.h"

namespace tenon {

/// A model or an engine, from a file or from memory.
struct Loadable {
  ModelFile file;
  Bytes engine_bytes;  ///< Empty for a model.

  static Loadable open(const std::string& path);
  static Loadable from_bytes(Bytes bytes, std::string name);
  static Loadable from_model(const OnnxModel& model);
  const std::string& name() const { return file.model ? file.model->name : file.engine->name(); }
};

using ProgressCallback = decltype(BuildEnvironment::progress);

/// The options given, over those that an engine saved.
BuildRequest request_to_build(const ModelFile& file, const CompileOptions& options, ProgressCallback progress = {});

/// The same for running the file. It refuses options that an engine has settled, and a fallback that is not allowed.
BuildRequest request_to_run(const ModelFile& file, const CompileOptions& options, ProgressCallback progress = {});

/// The image settings, the preprocessing files and the labels.
DetectorChoices image_choices_of(const CompileOptions& options);

/// Throws kOutOfMemory if one context would pass the options' limit.
void check_scratch(size_t scratch_bytes, const CompileOptions& options);

}  // namespace tenon
