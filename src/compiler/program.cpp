#include "compiler/program.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "compiler/dataflow.h"
#include "compiler/locality.h"
#include "compiler/memory.h"
#include "compiler/updates.h"
#include "ir/host_steps.h"

namespace tenon {
namespace {

/// Lays the division's slots and each part's own scratch memory in one arena, and moves the parts' buffers there.
void join_parts(const Division& division, std::vector<MemoryPlan>& memories, Program& program) {
  std::vector<Slot> slots = division.slots;
  for (size_t i = 0; i < memories.size(); ++i)
    slots.push_back({memories[i].arena_bytes, division.parts[i].position, division.parts[i].position});
  const std::vector<int64_t> starts = place_slots(slots);
  for (size_t i = 0; i < slots.size(); ++i)
    program.arena_bytes = std::max(program.arena_bytes, checked_add(starts[i], slots[i].bytes));
  const auto placed = [&](const Address& address) {
    return address.space != Address::Space::kArena
               ? address
               : Address{address.space, 0, address.offset_bytes + starts[address.port]};
  };

  program.signature.symbols = division.symbols;
  program.script = division.script;
  for (HostStep& step : program.script)
    if (auto* readback = std::get_if<Readback>(&step)) readback->from = placed(readback->from);
  int first = 0;
  for (size_t i = 0; i < memories.size(); ++i) {
    const Division::Part& part = division.parts[i];
    for (Address& buffer : memories[i].buffers) {
      if (buffer.space == Address::Space::kArena)
        buffer.offset_bytes = buffer.offset_bytes + starts[division.slots.size() + i];
      else
        buffer = placed((buffer.space == Address::Space::kInput ? part.inputs : part.outputs)[buffer.port]);
    }
    const int end = first + static_cast<int>(memories[i].dependencies.size());
    program.script[part.position] = Segment{first, end};
    first = end;
  }
}

}  // namespace

ProgramSchedule schedule_program(const Graph& graph, const Target& target) {
  ProgramSchedule schedule = {signature_of(graph)};
  if (has_host_steps(graph))
    schedule.division = divide_at_host_steps(graph);
  else
    schedule.updated_inputs =
        find_updates(schedule.parts.emplace_back(make_schedule(graph, target)), schedule.signature);
  for (const Division::Part& part : schedule.division.parts)
    schedule.parts.push_back(make_schedule(part.graph, target));
  return schedule;
}

Program link_program(std::string name, const ProgramSchedule& schedule, std::span<const Launch> launches,
                     const std::function<Bytes(const Launch&)>& image_of, Linker& linker) {
  std::vector<MemoryPlan> memories(schedule.parts.size());
  std::ranges::transform(schedule.parts, memories.begin(), plan_memory);
  Program program = {
      .name = std::move(name), .signature = schedule.signature, .updated_inputs = schedule.updated_inputs};
  if (schedule.division.script.empty())
    program.arena_bytes = memories.front().arena_bytes;
  else
    join_parts(schedule.division, memories, program);

  const std::vector<std::vector<Tensor>> constants = pack_constants(launches, false);
  std::vector<int64_t> constant_starts = {linker.constant_bytes()};
  for (MemoryPlan& memory : memories) {
    const int first = static_cast<int>(program.steps.size());
    for (std::vector<int>& dependencies : memory.dependencies) {
      const size_t i = program.steps.size();
      program.steps.push_back(linker.link(launches[i], image_of(launches[i]), constants[i], memory.buffers));
      constant_starts.push_back(linker.constant_bytes());
      for (int& dependency : dependencies) dependency += first;
      program.steps.back().dependencies = std::move(dependencies);
    }
  }
  record_dataflow(schedule, memories, program);
  alternate_directions(launches, program);
  look_ahead(launches, constant_starts, program);
  return program;
}

}  // namespace tenon
