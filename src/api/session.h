// What the Python binding needs of tenon/compiler.h beyond the public API.
#pragma once

#include "api/context_pool.h"
#include "api/requests.h"

namespace tenon {

// A nested type would be exported with its class.
struct __attribute__((visibility("hidden"))) Session::State {
  Signature signature;
  Bytes engine_bytes;       ///< Of an engine that is used as it came.
  EngineContents contents;  ///< Otherwise.
  std::optional<Engine> engine;
  std::unique_ptr<ContextPool> contexts;  ///< With an engine.
  std::unique_ptr<Executor> cpu;          ///< Without one.

  /// What `save` writes.
  Bytes serialized() const { return engine_bytes.empty() ? serialize_engine(contents) : engine_bytes; }
};

struct SessionAccess {
  static Session make(std::shared_ptr<const Session::State> state) { return Session(std::move(state)); }
  static const Session::State& state(const Session& session) { return *session.state_; }
};

Session open_session(const Loadable& source, const CompileOptions& options, ProgressCallback progress = {});
void build_engine_file(const Loadable& source, const std::string& path, const CompileOptions& options,
                       ProgressCallback progress = {});

}  // namespace tenon
