// An engine file. Checksums stop nearly every change, so the input is also tried as a section with a true one.
#include "engine/codec.h"
#include "engine/engine_file.h"
#include "engine/sections.h"
#include "harness.h"

namespace tenon::fuzz {

namespace {

Bytes engine_of(const Bytes& manifest, const Bytes& plan) {
  const std::vector<Section> sections = {{SectionKind::kManifest, 0, manifest},
                                         {SectionKind::kPlan, 0, plan},
                                         {SectionKind::kConstants, 0, Bytes::own(std::string(4096, '\0'))},
                                         {SectionKind::kSource, 0, {}}};
  std::vector<std::byte> file;
  write_sections(sections, [&](std::span<const std::byte> part) { file.insert(file.end(), part.begin(), part.end()); });
  return Bytes::own(std::move(file));
}

void read_all(const Bytes& bytes) {
  const EngineFile engine(bytes, "engine");
  accepts([&] { engine.settings(); });
  accepts([&] { engine.source(); });
  for (int index = 0; index < engine.plan_count(); ++index) {
    const Plan plan = engine.plan(index);
    for (const Program& program : plan.programs) {
      std::vector<std::vector<int64_t>> shapes;
      shapes.reserve(program.signature.inputs.size());
      for (const Port& port : program.signature.inputs) shapes.push_back(typical(port.shape));
      const std::vector<int64_t> symbol_values = bind_symbols(program.signature, shapes);
      for (const Port& port : program.signature.outputs) {
        describe(port);
        evaluate(port.shape, symbol_values);
      }
    }
    encode(plan);
  }
}

}  // namespace

void test_one(const Bytes& input) {
  accepts([&] { read_all(input); });
  accepts([&] { read_all(engine_of(input, input)); });
}

}  // namespace tenon::fuzz
