#include "triton/batches.h"

#include <algorithm>
#include <chrono>

#include "base/arithmetic.h"
#include "triton/server.h"

namespace tenon::triton {
namespace {

struct ResponseDeleter {
  void operator()(Response* response) const { log_failure(TRITONBACKEND_ResponseDelete(response)); }
};
using OwnedResponse = std::unique_ptr<Response, ResponseDeleter>;

/// The server's statistics use this clock.
uint64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

struct Moments {
  uint64_t taken_ns = 0;
  uint64_t run_ns = 0;
  uint64_t ran_ns = 0;
};

/// Takes all that it is given. Without a `response`, it makes an empty one.
void reply(Instance* instance, Request* request, OwnedResponse response, Failure* failure, const Moments& at) noexcept {
  Response* sent = response.release();
  if (sent == nullptr) log_failure(TRITONBACKEND_ResponseNew(&sent, request));
  log_failure(TRITONBACKEND_ModelInstanceReportStatistics(instance, request, failure == nullptr, at.taken_ns, at.run_ns,
                                                          at.ran_ns, now_ns()));
  if (sent != nullptr) log_failure(TRITONBACKEND_ResponseSend(sent, kFinalResponse, failure));
  if (failure != nullptr) TRITONSERVER_ErrorDelete(failure);
  log_failure(TRITONBACKEND_RequestRelease(request, kReleaseAll));
}

HostedPiece piece_at(const void* data, size_t bytes, MemoryKind kind, int64_t gpu) {
  return {static_cast<std::byte*>(const_cast<void*>(data)), bytes,
          kind == MemoryKind::kGpu ? std::optional(static_cast<int>(gpu)) : std::nullopt};
}

HostedInput read_input(Request* request, const ServedPort& port) {
  Input* given = nullptr;
  require(TRITONBACKEND_RequestInput(request, port.name.c_str(), &given));
  ElementType type{};
  const int64_t* shape = nullptr;
  uint32_t rank = 0, piece_count = 0;
  require(TRITONBACKEND_InputProperties(given, nullptr, &type, &shape, &rank, nullptr, &piece_count));
  HostedInput input = {type_names(type, port.name).dtype, {shape, shape + rank}};
  if (port.shape.empty() && element_count(input.shape) == 1) input.shape.clear();
  for (uint32_t i = 0; i < piece_count; ++i) {
    const void* data = nullptr;
    uint64_t bytes = 0;
    MemoryKind kind = MemoryKind::kHost;
    int64_t gpu = 0;
    require(TRITONBACKEND_InputBuffer(given, i, &data, &bytes, &kind, &gpu));
    input.pieces.push_back(piece_at(data, bytes, kind, gpu));
  }
  return input;
}

}  // namespace

struct BatchRunner::Call {
  Request* request = nullptr;
  std::vector<HostedInput> inputs;
  std::vector<std::string_view> wanted;
  int64_t rows = 1;
  OwnedResponse response;
};

BatchRunner::BatchRunner(Instance* instance, ServedModel& model)
    : instance_(instance), interface_(model.interface()), session_(model.session_for(instance)) {}

void BatchRunner::answer(std::span<Request* const> requests) noexcept {
  const uint64_t taken_ns = now_ns();
  std::vector<Call> calls;
  for (Request* request : requests) {
    Failure* const failure = failure_of([&] {
      Call call = {request};
      read(call);
      calls.push_back(std::move(call));
    });
    if (failure != nullptr) reply(instance_, request, nullptr, failure, {taken_ns, taken_ns, taken_ns});
  }
  for (auto first = calls.begin(), end = first; first != calls.end(); first = end) {
    int64_t rows = end++->rows;
    while (end != calls.end() && can_join(*first, *end, rows)) rows += end++->rows;
    run_and_reply({first, end}, taken_ns);
  }
}

void BatchRunner::read(Call& call) const {
  for (const ServedPort& port : interface_.inputs) call.inputs.push_back(read_input(call.request, port));
  // Before they are joined, where one's surplus could hide another's lack.
  check_hosted_inputs(SessionAccess::state(session_), call.inputs);
  if (interface_.max_batch > 0) {
    const auto rows_of = [](const HostedInput& input) { return input.shape.empty() ? 0 : input.shape.front(); };
    call.rows = rows_of(call.inputs.front());
    if (call.rows < 1 || std::ranges::count(call.inputs, call.rows, rows_of) != std::ssize(call.inputs))
      fail(ErrorCode::kInvalidArgument, "every input must start with the same batch, of 1 to {}", interface_.max_batch);
  }
  uint32_t count = 0;
  require(TRITONBACKEND_RequestOutputCount(call.request, &count));
  for (uint32_t i = 0; i < count; ++i) {
    const char* name = nullptr;
    require(TRITONBACKEND_RequestOutputName(call.request, i, &name));
    call.wanted.emplace_back(name);
  }
}

bool BatchRunner::can_join(const Call& first, const Call& next, int64_t rows) const {
  const auto are_alike = [](const HostedInput& a, const HostedInput& b) {
    return std::ranges::equal(std::span(a.shape).subspan(1), std::span(b.shape).subspan(1));
  };
  return rows + next.rows <= interface_.max_batch && std::ranges::equal(first.inputs, next.inputs, are_alike);
}

void BatchRunner::run_and_reply(std::span<Call> calls, uint64_t taken_ns) noexcept {
  Moments at = {taken_ns, now_ns()};
  Failure* const failure = failure_of([&] { run(calls); });
  at.ran_ns = now_ns();
  if (failure != nullptr && calls.size() > 1) {
    TRITONSERVER_ErrorDelete(failure);
    for (Call& call : calls) run_and_reply({&call, 1}, taken_ns);
    return;
  }
  if (failure != nullptr) {
    calls.front().response.reset();
    return reply(instance_, calls.front().request, nullptr, failure, at);
  }
  uint64_t rows = 0;
  for (const Call& call : calls) rows += call.rows;
  log_failure(
      TRITONBACKEND_ModelInstanceReportBatchStatistics(instance_, rows, at.taken_ns, at.run_ns, at.ran_ns, now_ns()));
  for (Call& call : calls) reply(instance_, call.request, std::move(call.response), nullptr, at);
}

void BatchRunner::run(std::span<Call> calls) {
  std::vector<HostedInput> inputs = calls.front().inputs;
  int64_t rows = calls.front().rows;
  for (const Call& call : calls.subspan(1)) {
    rows += call.rows;
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i].shape.front() = rows;
      inputs[i].pieces.insert(inputs[i].pieces.end(), call.inputs[i].pieces.begin(), call.inputs[i].pieces.end());
    }
  }
  for (Call& call : calls) {
    Response* response = nullptr;
    require(TRITONBACKEND_ResponseNew(&response, call.request));
    call.response.reset(response);
  }
  lane_.run(SessionAccess::state(session_), inputs, [&](const Port& port, std::vector<int64_t> shape) {
    if (interface_.max_batch > 0 && (shape.empty() || shape.front() != rows)) {
      fail(ErrorCode::kInvalidArgument, "the output {} is [{}] for a batch of {}. Serve this model without batches",
           quote(port.name), join(shape, ", "), rows);
    }
    HostedPieces pieces;
    for (Call& call : calls) {
      if (interface_.max_batch > 0) shape.front() = call.rows;
      pieces.push_back(place(call, port, shape));
    }
    return pieces;
  });
}

HostedPiece BatchRunner::place(Call& call, const Port& port, std::vector<int64_t> shape) const {
  const size_t bytes = element_count(shape) * size_of(port.dtype);
  if (std::ranges::count(call.wanted, port.name) == 0) return {.bytes = bytes};
  if (shape.empty()) shape = {1};
  Output* output = nullptr;
  require(TRITONBACKEND_ResponseOutput(call.response.get(), &output, port.name.c_str(),
                                       type_names(port.dtype, port.name).element_type, shape.data(), shape.size()));
  // The next model of an ensemble can read it there. A client gets the memory that it asked for.
  const std::optional<int> own_gpu = SessionAccess::state(session_).job().request.environment.device;
  MemoryKind kind = own_gpu ? MemoryKind::kGpu : MemoryKind::kHost;
  int64_t gpu = own_gpu.value_or(0);
  void* data = nullptr;
  require(TRITONBACKEND_OutputBuffer(output, &data, bytes, &kind, &gpu));
  if (data == nullptr && bytes > 0)
    fail(ErrorCode::kOutOfMemory, "the server has no room for the {} of the output {}", format_bytes(bytes),
         quote(port.name));
  return piece_at(data, bytes, kind, gpu);
}

}  // namespace tenon::triton
