#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "driver/api.h"
#include "runtime/ranges.h"
#include "runtime/state.h"

namespace tenon {
namespace {

/// How many sets of shapes keep their graph. Building one again costs some microseconds a step.
constexpr size_t kMostBindings = 32;

using Shapes = std::vector<std::vector<int64_t>>;

Shapes shapes_of(std::span<const Port> ports, std::span<const int64_t> symbols) {
  Shapes shapes;
  for (const Port& port : ports) shapes.push_back(evaluate(port.shape, symbols));
  return shapes;
}

/// Regions of the ports' sizes, as yet without addresses.
std::vector<Region> regions_of(std::span<const Port> ports, const Shapes& shapes) {
  std::vector<Region> regions;
  regions.reserve(ports.size());
  for (size_t i = 0; i < ports.size(); ++i)
    regions.push_back({0, checked_multiply(element_count(shapes[i]), size_of(ports[i].dtype))});
  return regions;
}

void place(std::span<const void* const> buffers, std::span<const Port> ports, std::string_view role,
           std::vector<Region>& regions) {
  if (buffers.size() != ports.size())
    fail(ErrorCode::kInvalidArgument, "expected {} {} buffers ({}) and got {}", ports.size(), role,
         join(ports, ", ", [](const Port& port) { return quote(port.name); }), buffers.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    regions[i].address = reinterpret_cast<CUdeviceptr>(buffers[i]);
    if (regions[i].bytes == 0) continue;
    if (buffers[i] == nullptr)
      fail(ErrorCode::kInvalidArgument, "the buffer of {} {} is null. Give it {} bytes of GPU memory", role,
           quote(ports[i].name), regions[i].bytes);
    if (regions[i].address % kPortAlignment != 0)
      fail(ErrorCode::kInvalidArgument, "the buffer of {} {} is at {:#x}. Align it to {} bytes", role,
           quote(ports[i].name), regions[i].address, kPortAlignment);
  }
}

void check_apart(const Memory& memory, const Program& program) {
  const Signature& signature = program.signature;
  for (size_t output = 0; output < memory.outputs.size(); ++output) {
    const Region& a = memory.outputs[output];
    const auto check = [&](std::span<const Region> others, std::span<const Port> ports, int updated) {
      for (int i = 0; i < std::ssize(others); ++i) {
        const Region& b = others[i];
        if (i == updated && a.address == b.address) continue;
        if (std::max(a.address, b.address) < std::min(a.address + a.bytes, b.address + b.bytes))
          fail(ErrorCode::kInvalidArgument,
               "the buffer of output {} ({} bytes) overlaps that of {} ({} bytes). Give each output its own memory",
               quote(signature.outputs[output].name), a.bytes, quote(ports[i].name), b.bytes);
      }
    };
    const auto cache = std::ranges::find(program.caches, static_cast<int>(output), &GrowingCache::output);
    check(memory.inputs, signature.inputs,
          cache != program.caches.end()            ? cache->input
          : output < program.updated_inputs.size() ? program.updated_inputs[output]
                                                   : -1);
    check(std::span(memory.outputs).first(output), signature.outputs, -1);
  }
}

std::vector<void*> addresses_of(std::span<const DeviceBuffer> buffers, std::span<const Region> regions) {
  std::vector<void*> addresses;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (i < regions.size() && buffers[i].size() < static_cast<size_t>(regions[i].bytes))
      fail(ErrorCode::kInvalidArgument, "a port needs {} bytes and its buffer has {}", regions[i].bytes,
           buffers[i].size());
    addresses.push_back(buffers[i].data());
  }
  return addresses;
}

}  // namespace

void Context::State::set_symbols(std::vector<int64_t> values) {
  const Signature& signature = program.signature;
  Shapes shapes = script ? output_bounds(signature, values) : shapes_of(signature.outputs, values);
  std::vector<Region> inputs = regions_of(signature.inputs, shapes_of(signature.inputs, values));
  memory.outputs = regions_of(signature.outputs, shapes);
  memory.inputs = std::move(inputs);
  output_shapes = std::move(shapes);
  symbols = std::move(values);
}

void Context::State::bind(std::span<const void* const> inputs, std::span<void* const> outputs) {
  place(inputs, program.signature.inputs, "input", memory.inputs);
  place(outputs, program.signature.outputs, "output", memory.outputs);
  for (const GrowingCache& cache : program.caches) fit(cache);
  check_apart(memory, program);
}

void Context::State::fit(const GrowingCache& cache) {
  const Port &past = program.signature.inputs[cache.input], &present = program.signature.outputs[cache.output];
  Region &from = memory.inputs[cache.input], &to = memory.outputs[cache.output];
  const int64_t before = past.shape[cache.axis].evaluate(symbols);
  // An empty past may lie anywhere by chance.
  const bool is_shared = from.address == to.address && to.bytes > 0 && (before > 0 || cache_room > 0);
  if (!is_shared && symbols[cache.room] == 0) return;
  std::vector<int64_t> shape = output_shapes[cache.output];
  const int64_t length = std::max(before, shape[cache.axis]);
  const int64_t most = program.signature.symbols[cache.room].max;
  const bool is_one_line = element_count(std::span(shape).first(cache.axis)) == 1;
  const int64_t room = is_one_line || (cache_room == 0 && before == shape[cache.axis]) ? length : cache_room;
  if (is_shared && (room < length || room > most))
    fail(ErrorCode::kInvalidArgument,
         "the output {} has the buffer of the input {}, so that needs room for {} to {} along axis {}, and the cache's "
         "room is {}",
         quote(present.name), quote(past.name), length, most, cache.axis, room);
  if (is_shared) shape[cache.axis] = room;
  symbols[cache.room] = is_shared ? room : 0;
  to.bytes = checked_multiply(element_count(shape), size_of(present.dtype));
  from.bytes = is_shared ? to.bytes : element_count(evaluate(past.shape, symbols)) * size_of(past.dtype);
}

BoundProgram& Context::State::bound() {
  const auto renewed = [&](std::list<BoundProgram>& list, std::list<BoundProgram>::iterator found) -> BoundProgram& {
    // Out of the list while it changes, so that a failure drops it.
    std::list<BoundProgram> changing;
    changing.splice(changing.begin(), list, found);
    changing.front().resize(symbols, memory);
    list.splice(list.begin(), changing);
    return list.front();
  };
  for (std::list<BoundProgram>* list : {&bindings, &shared_bindings})
    if (const auto found = std::ranges::find(*list, symbols, &BoundProgram::symbols); found != list->end())
      return renewed(*list, found);

  // Shapes that come back get a graph of their own. Others, such as each length of a growing cache, share one.
  std::vector<int> steps = needed_steps(program, {0, static_cast<int>(program.steps.size())}, symbols);
  const bool is_own = std::ranges::count(passed_symbols, symbols) > 0;
  const auto has_steps = [&](const BoundProgram& bound) { return std::ranges::equal(bound.steps(), steps); };
  if (const auto found = std::ranges::find_if(shared_bindings, has_steps); !is_own && found != shared_bindings.end()) {
    if (passed_symbols.size() == kMostBindings) passed_symbols.pop_back();
    passed_symbols.push_front(found->symbols());
    return renewed(shared_bindings, found);
  }
  std::list<BoundProgram>& list = is_own ? bindings : shared_bindings;
  if (list.size() == kMostBindings) list.pop_back();
  return list.emplace_front(RuntimeAccess::state(engine), program, std::move(steps), symbols, memory);
}

void Context::State::start(CUstream queue) {
  const NamedRange range(program.name);
  if (!script) return bound().enqueue(queue);
  result_shapes.clear();
  const auto launch = [&](BoundProgram& segment) { segment.enqueue(queue); };
  try {
    result_shapes = shapes_of(program.signature.outputs, script->run(symbols, memory, queue, launch));
  } catch (const Error&) {
    // A size out of its range may be only the effect of a fault, and no fault may be left for a later run to report.
    if (!is_capturing(queue)) driver().cuStreamSynchronize(queue);
    faults.check();
    throw;
  }
}

void Context::State::bind(const PortBuffers& buffers) {
  bind(addresses_of(buffers.inputs, memory.inputs), addresses_of(buffers.outputs, memory.outputs));
}

Context::Context(const Engine& engine, std::string_view program)
    : state_(new State{engine, program_of(engine, program)}) {
  state_->arena = DeviceBuffer(engine.device(), state_->program.arena_bytes, "a context's scratch memory");
  state_->memory = {.arena = region_of(state_->arena),
                    .constants = region_of(RuntimeAccess::state(engine).constants),
                    .faults = state_->faults.region()};
  if (!state_->program.script.empty()) state_->script.emplace(RuntimeAccess::state(engine), state_->program);
  std::vector<int64_t> typical_values;
  for (const Symbol& symbol : state_->program.signature.symbols) typical_values.push_back(symbol.typical);
  state_->set_symbols(std::move(typical_values));
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

void Context::set_input_shapes(const std::vector<std::vector<int64_t>>& shapes) {
  const Signature& signature = state_->program.signature;
  if (shapes.size() != signature.inputs.size())
    fail(ErrorCode::kInvalidArgument, "expected {} input shapes and got {}", signature.inputs.size(), shapes.size());
  std::vector<int64_t> symbols = bind_symbols(signature, shapes);
  if (symbols != state_->symbols) state_->set_symbols(std::move(symbols));
}

void Context::set_cache_room(int64_t room) { state_->cache_room = room; }

const std::vector<std::vector<int64_t>>& Context::output_shapes() const { return state_->output_shapes; }

const std::vector<std::vector<int64_t>>& Context::result_shapes() const {
  if (!state_->script) return state_->output_shapes;
  if (state_->result_shapes.size() != state_->output_shapes.size())
    fail(ErrorCode::kInvalidArgument, "this program's shapes are known only after a run. Call enqueue first");
  return state_->result_shapes;
}

void Context::enqueue(std::span<const void* const> inputs, std::span<void* const> outputs, StreamHandle stream) {
  check();
  const DeviceScope scope(state_->engine.device());
  state_->bind(inputs, outputs);
  state_->start(stream);
}

void Context::check() {
  if (RuntimeAccess::state(state_->engine).options.checks_faults) state_->faults.check();
}

void enqueue(Context& context, const PortBuffers& buffers, StreamHandle stream) {
  Context::State& state = RuntimeAccess::state(context);
  const DeviceScope scope(state.engine.device());
  state.bind(buffers);
  state.start(stream);
}

}  // namespace tenon
