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

Schedule schedule_part(const Division::Part& part, const Target& target, const Caches& caches) {
  PortStrides ports;
  for (size_t i = 0; i < part.inputs.size(); ++i)
    ports.inputs.push_back(caches.strides_at(part.inputs[i], part.graph[part.graph.inputs[i].value].shape));
  for (size_t i = 0; i < part.outputs.size(); ++i)
    ports.outputs.push_back(caches.strides_at(part.outputs[i], part.graph[part.graph.outputs[i].value].shape));
  return make_schedule(part.graph, target, ports);
}

std::vector<PlacedTask> placed_tasks(std::span<Schedule> schedules, std::span<const Division::Part> parts) {
  std::vector<PlacedTask> tasks;
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto place_of = [&](const View& view) {
      if (view.constant) return Address{Address::Space::kConstants};
      const Buffer& buffer = schedules[i].buffers[view.buffer];
      if (buffer.space == Address::Space::kArena) return Address{buffer.space};
      return (buffer.space == Address::Space::kInput ? parts[i].inputs : parts[i].outputs)[buffer.port];
    };
    for (Group& group : schedules[i].groups)
      for (Task& task : group.tasks) {
        PlacedTask& placed = tasks.emplace_back(PlacedTask{&task, place_of(task.output)});
        std::ranges::transform(task.sides, std::back_inserter(placed.sides), place_of);
        std::ranges::transform(task.inputs, std::back_inserter(placed.inputs), place_of);
      }
  }
  return tasks;
}

/// As Program::updated_inputs. An input counts only if one part alone reads it, and that runs once.
std::vector<int> updates_of_parts(ProgramSchedule& schedule, std::span<const Division::Part> parts) {
  const auto is_straight = [](const HostStep& step) {
    return std::holds_alternative<Segment>(step) || std::holds_alternative<Assignment>(step);
  };
  if (!std::ranges::all_of(schedule.division.script, is_straight)) return {};
  std::vector<int> updated, readers(schedule.signature.inputs.size());
  for (const Division::Part& part : parts)
    for (const Address& input : part.inputs)
      if (input.space == Address::Space::kInput) ++readers[input.port];
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::vector<int> own = find_updates(schedule.parts[i], signature_of(parts[i].graph));
    for (size_t output = 0; output < own.size(); ++output) {
      if (own[output] < 0) continue;
      const Address &from = parts[i].inputs[own[output]], &to = parts[i].outputs[output];
      if (from.space != Address::Space::kInput || to.space != Address::Space::kOutput || readers[from.port] > 1)
        continue;
      updated.resize(schedule.signature.outputs.size(), -1);
      updated[to.port] = from.port;
    }
  }
  return updated;
}

}  // namespace

ProgramSchedule schedule_program(Graph graph, const Target& target, const Caches& caches) {
  graph.symbols.insert(graph.symbols.end(), caches.rooms.begin(), caches.rooms.end());
  ProgramSchedule schedule = {signature_of(graph)};
  std::vector<Division::Part> whole;
  if (has_host_steps(graph))
    schedule.division = divide_at_host_steps(graph);
  else
    whole.push_back(as_one_part(std::move(graph)));
  const std::vector<Division::Part>& parts = whole.empty() ? schedule.division.parts : whole;
  for (const Division::Part& part : parts) schedule.parts.push_back(schedule_part(part, target, caches));
  schedule.updated_inputs = updates_of_parts(schedule, parts);
  schedule.caches = spare_copies(caches, schedule.signature, placed_tasks(schedule.parts, parts));
  return schedule;
}

Program link_program(std::string name, const ProgramSchedule& schedule, std::span<const Launch> launches,
                     const std::function<Bytes(const Launch&)>& image_of, Linker& linker) {
  std::vector<MemoryPlan> memories(schedule.parts.size());
  std::ranges::transform(schedule.parts, memories.begin(), plan_memory);
  Program program = {.name = std::move(name),
                     .signature = schedule.signature,
                     .updated_inputs = schedule.updated_inputs,
                     .caches = schedule.caches};
  if (schedule.division.script.empty())
    program.arena_bytes = memories.front().arena_bytes;
  else
    join_parts(schedule.division, memories, program);

  const std::vector<std::vector<Tensor>> constants = pack_constants(launches, false);
  std::vector<ByteRange> ranges;
  for (MemoryPlan& memory : memories) {
    const int first = static_cast<int>(program.steps.size());
    for (std::vector<int>& dependencies : memory.dependencies) {
      const size_t i = program.steps.size();
      program.steps.push_back(linker.link(launches[i], image_of(launches[i]), constants[i], memory.buffers));
      ranges.push_back(linker.range_of(constants[i]));
      for (int& dependency : dependencies) dependency += first;
      program.steps.back().dependencies = std::move(dependencies);
    }
  }
  auto step = program.steps.begin();
  for (const Schedule& part : schedule.parts)
    for (const Group& group : part.groups) {
      Dim& work = step++->work;
      work = work * (1 - min(group.tasks.back().room, 1));
    }
  record_dataflow(schedule, memories, program);
  alternate_directions(launches, program);
  look_ahead(launches, ranges, program);
  return program;
}

}  // namespace tenon
