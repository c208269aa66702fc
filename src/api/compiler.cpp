// tenon/compiler.h.
#include "api/session.h"
#include "api/trust.h"
#include "onnx/notes.h"
#include "pipeline/output_paths.h"
#include "runtime/ports.h"

namespace tenon {
namespace {

/// A model's faults are thrown here if they can be known, and not at its first call.
Session ready_session(ModelFile file, const CompileOptions& options) {
  Session session = open_session(std::move(file), engine_options(options));
  Session::State& state = SessionAccess::state(session);
  try {
    state.latest();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument || !state.may_need_a_call()) throw;
  }
  return session;
}

}  // namespace

void build_engine(const std::string& source_path, const std::string& engine_path, const CompileOptions& options) {
  build_engine_file(ModelFile::open(source_path), engine_path, engine_options(options));
}

void build_engine(const OnnxModel& model, const std::string& engine_path, const CompileOptions& options) {
  build_engine_file(file_of(model), engine_path, engine_options(options));
}

Session Session::open(const std::string& path, const CompileOptions& options) {
  return ready_session(ModelFile::open(path), options);
}

Session Session::open(const OnnxModel& model, const CompileOptions& options) {
  return ready_session(file_of(model), options);
}

std::vector<PortInfo> Session::inputs() const { return describe_ports(state_->latest()->signature.inputs); }
std::vector<PortInfo> Session::outputs() const { return describe_ports(state_->latest()->signature.outputs); }
const std::optional<Engine>& Session::engine() const { return state_->lasting().engine; }
TensorMap Session::run(const TensorMap& inputs) const { return state_->run(inputs); }

void Session::save(const std::string& engine_path) const {
  check_not_among(engine_path, state_->job().files_to_keep);
  AtomicFile output(engine_path);
  const State::Network network = state_->latest();
  if (network->engine_bytes.empty()) {
    EngineContents contents = network->contents;
    if (contents.source) contents.source = onnx::without_notes(*contents.source);
    write_engine(contents, output);
  } else {
    output.write(network->engine_bytes.span());
  }
  output.commit();
}

}  // namespace tenon
