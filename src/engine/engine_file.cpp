#include "engine/engine_file.h"

#include "base/error.h"
#include "base/version.h"
#include "engine/codec.h"
#include "engine/sections.h"
#include "engine/validate.h"

namespace tenon {

struct EngineFile::State {
  SectionTable sections;
  int plan_count = 0;
};

namespace {

std::vector<Section> sections_of(const EngineContents& contents) {
  Manifest manifest = {.written_by = std::string(version()), .settings = contents.settings};
  std::vector<Section> sections(1);
  for (uint32_t index = 0; index < contents.plans.size(); ++index) {
    Plan plan = contents.plans[index];
    if (!contents.source)
      for (Kernel& kernel : plan.kernels) kernel.source = {};
    sections.push_back({SectionKind::kPlan, index, encode(plan)});
    sections.push_back({SectionKind::kConstants, index, contents.plans[index].constants});
  }
  if (contents.source) {
    sections.push_back({SectionKind::kSource, 0, contents.source->onnx});
    for (const auto& [location, bytes] : contents.source->external_data) {
      sections.push_back({SectionKind::kExternalData, static_cast<uint32_t>(manifest.external_data.size()), bytes});
      manifest.external_data.push_back(location);
    }
  }
  sections.front() = {SectionKind::kManifest, 0, encode(manifest)};
  return sections;
}

/// Whatever goes wrong in `decode`, an overflow in a dimension included, is damage to the file.
template <class Decode>
auto decode_section(const SectionTable& sections, SectionKind kind, uint32_t index, Decode decode) {
  Bytes bytes = sections.read(kind, index);
  if (reinterpret_cast<uintptr_t>(bytes.data()) % alignof(uint64_t) != 0)
    bytes = Bytes::own(std::vector(bytes.span().begin(), bytes.span().end()));
  try {
    return decode(bytes);
  } catch (const Error& error) {
    sections.fail_damaged(error.what());
  }
}

Manifest manifest_of(const SectionTable& sections) {
  return decode_section(sections, SectionKind::kManifest, 0, decode_manifest);
}

}  // namespace

void write_engine(const EngineContents& contents, AtomicFile& file) {
  write_sections(sections_of(contents), [&](std::span<const std::byte> bytes) { file.write(bytes); });
}

Bytes serialize_engine(const EngineContents& contents) {
  std::vector<std::byte> all;
  write_sections(sections_of(contents),
                 [&](std::span<const std::byte> bytes) { all.insert(all.end(), bytes.begin(), bytes.end()); });
  return Bytes::own(std::move(all));
}

bool is_engine(const Bytes& bytes) { return bytes.text().starts_with(kEngineMagic); }

EngineFile::EngineFile(State state) {
  while (state.sections.has(SectionKind::kPlan, state.plan_count)) ++state.plan_count;
  state_ = std::make_shared<const State>(std::move(state));
}

EngineFile::EngineFile(Bytes bytes, std::string name)
    : EngineFile(State{SectionTable(std::move(bytes), std::move(name))}) {}

EngineFile EngineFile::open(const std::string& path) {
  return EngineFile(State{SectionTable(OpenFile(path, "engine"), path)});
}

Bytes EngineFile::bytes() const { return state_->sections.whole_file(); }

const std::string& EngineFile::name() const { return state_->sections.name(); }

std::string EngineFile::written_by() const { return manifest_of(state_->sections).written_by; }

std::map<std::string, std::string> EngineFile::settings() const { return manifest_of(state_->sections).settings; }

bool EngineFile::watches_faults() const { return state_->sections.format_version() > 1; }

bool EngineFile::has_source() const { return state_->sections.has(SectionKind::kSource); }

Bytes EngineFile::source_graph() const {
  if (!has_source())
    fail(ErrorCode::kUnsupported, "the engine {} holds no source model. Build it again without --strip", quote(name()));
  return state_->sections.read(SectionKind::kSource);
}

SourceModel EngineFile::source() const {
  SourceModel model = {.name = name(), .onnx = source_graph()};
  uint32_t index = 0;
  for (const std::string& location : manifest_of(state_->sections).external_data)
    model.external_data[location] = state_->sections.read(SectionKind::kExternalData, index++);
  return model;
}

int EngineFile::plan_count() const { return state_->plan_count; }

Plan EngineFile::plan_outline(int index) const {
  const size_t constants = constant_bytes(index);
  return decode_section(state_->sections, SectionKind::kPlan, index, [&](const Bytes& bytes) {
    Plan plan = decode_plan(bytes);
    validate(plan, constants);
    return plan;
  });
}

size_t EngineFile::constant_bytes(int index) const {
  TENON_ASSERT(index >= 0 && index < plan_count());
  return state_->sections.size(SectionKind::kConstants, index);
}

Plan EngineFile::plan(int index) const {
  Plan plan = plan_outline(index);
  plan.constants = state_->sections.read(SectionKind::kConstants, index);
  return plan;
}

}  // namespace tenon
