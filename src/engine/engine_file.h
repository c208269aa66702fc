#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/open_file.h"
#include "base/source_model.h"
#include "engine/plan.h"

namespace tenon {

/// The topic of an engine that only a runner of its own may feed, as when an input holds addresses. Its text ends the
/// sentence "This engine is", and says how to run it.
constexpr std::string_view kOwnRunnerTopic = "own_runner";

/// Everything that an engine file holds.
struct EngineContents {
  std::optional<SourceModel> source;  ///< Absent from a stripped engine, whose kernels are written without theirs.
  /// Text by topic, such as the build options and the preprocessing. The runtime hands it on unread.
  std::map<std::string, std::string> settings;
  std::vector<Plan> plans;
};

/// The same contents always give the same bytes. The caller commits `file`.
void write_engine(const EngineContents& contents, AtomicFile& file);
Bytes serialize_engine(const EngineContents& contents);

/// Whether `bytes` start as an engine file does.
bool is_engine(const Bytes& bytes);

/// An engine file's table of contents. Each section is read, and its checksum and every index in it checked, only when
/// asked for; damage throws kInvalidFile.
class EngineFile {
 public:
  /// `name` is what messages call it.
  EngineFile(Bytes bytes, std::string name);
  /// For loading a plan and no more. It reads only the sections asked for, so if the file is rewritten meanwhile, that
  /// throws as damage does.
  static EngineFile open(const std::string& path);

  const std::string& name() const;
  Bytes bytes() const;
  /// The release that wrote it.
  std::string written_by() const;
  /// Whether its kernels notice an overflow and a bad index, as those of format 1 do not.
  bool watches_faults() const;
  std::map<std::string, std::string> settings() const;
  bool has_source() const;
  SourceModel source() const;
  /// Its ONNX file alone.
  Bytes source_graph() const;
  int plan_count() const;
  /// All but `constants`, which is left empty.
  Plan plan_outline(int index) const;
  size_t constant_bytes(int index) const;
  Plan plan(int index) const;

 private:
  struct State;
  explicit EngineFile(State state);
  std::shared_ptr<const State> state_;
};

}  // namespace tenon
