#include "compiler/program.h"

#include "compiler/memory.h"

namespace tenon {

Program link_program(std::string name, const Signature& signature, const Schedule& schedule,
                     std::span<const Launch> launches, const std::function<Bytes(const Launch&)>& image_of,
                     Linker& linker) {
  MemoryPlan memory = plan_memory(schedule);
  const std::vector<std::vector<Tensor>> constants = pack_constants(launches, false);
  Program program = {std::move(name), signature, memory.arena_bytes};
  for (size_t i = 0; i < launches.size(); ++i) {
    program.steps.push_back(linker.link(launches[i], image_of(launches[i]), constants[i], memory.buffers));
    program.steps.back().dependencies = std::move(memory.dependencies[i]);
  }
  return program;
}

}  // namespace tenon
