#include "hosts/lane.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "driver/api.h"
#include "runtime/engine.h"
#include "runtime/script.h"

namespace tenon {
namespace {

/// Joined pieces start for the GPU once this many bytes wait, so that it reads them while the host copies the next.
constexpr size_t kUploadBytes = 1 << 20;

size_t bytes_in(const HostedPieces& pieces) {
  size_t bytes = 0;
  for (const HostedPiece& piece : pieces) bytes += piece.bytes;
  return bytes;
}

size_t bytes_of(DType dtype, std::span<const int64_t> shape) {
  return checked_multiply(element_count(shape), size_of(dtype));
}

/// At most a quarter more, so that a buffer which grows is seldom replaced.
size_t with_room(size_t bytes) { return round_up(bytes, std::max<size_t>(std::bit_floor(bytes) / 4, 1)); }

void queue_copy(std::byte* to, const std::byte* from, size_t bytes, StreamHandle stream) {
  if (bytes == 0) return;
  TENON_CUDA(cuMemcpyAsync, reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes, stream);
}

void copy_now(std::optional<int> gpu, std::byte* to, const std::byte* from, size_t bytes) {
  if (gpu)
    copy_through(*gpu, to, from, bytes);
  else
    std::copy_n(from, bytes, to);
}

Tensor joined_on_host(const HostedInput& input) {
  if (input.pieces.size() == 1 && !input.pieces[0].gpu && input.pieces[0].bytes > 0 &&
      reinterpret_cast<uintptr_t>(input.pieces[0].data) % size_of(input.dtype) == 0)
    return {input.dtype, input.shape, std::shared_ptr<std::byte>(input.pieces[0].data, [](std::byte*) {})};
  Tensor tensor = Tensor::uninitialized(input.dtype, input.shape);
  std::byte* next = tensor.data();
  for (const HostedPiece& piece : input.pieces)
    copy_now(piece.gpu, std::exchange(next, next + piece.bytes), piece.data, piece.bytes);
  return tensor;
}

bool overlaps_any(const HostedPiece& a, std::span<const HostedInput> inputs) {
  const auto overlaps = [&](const HostedPiece& b) {
    return std::less()(a.data, b.data + b.bytes) && std::less()(b.data, a.data + a.bytes);
  };
  return std::ranges::any_of(inputs,
                             [&](const HostedInput& input) { return std::ranges::any_of(input.pieces, overlaps); });
}

bool is_of_inputs(const Signature& signature, int symbol) {
  const auto has_it = [&](const Dim& size) { return std::ranges::count(symbols_in(size), symbol) > 0; };
  return std::ranges::any_of(signature.inputs,
                             [&](const Port& port) { return std::ranges::any_of(port.shape, has_it); });
}

}  // namespace

void check_hosted_inputs(const Session::State& session, std::span<const HostedInput> inputs) {
  const std::vector<Port>& ports = session.input_types();
  TENON_ASSERT(ports.size() == inputs.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const HostedInput& input = inputs[i];
    if (input.dtype != ports[i].dtype) {
      fail(ErrorCode::kInvalidArgument, "the input {} must be {}, but is {}. Convert it", quote(ports[i].name),
           name_of(ports[i].dtype), name_of(input.dtype));
    }
    if (const size_t bytes = bytes_of(input.dtype, input.shape); bytes != bytes_in(input.pieces)) {
      fail(ErrorCode::kInvalidArgument, "the input {} is {}[{}], which takes {} bytes, but {} came with it",
           quote(ports[i].name), name_of(input.dtype), join(input.shape, ", "), bytes, bytes_in(input.pieces));
    }
  }
}

/// Remembers the placer's answers, since a run may be repeated.
class Lane::Places {
 public:
  explicit Places(const OutputPlacer& placer) : placer_(placer) {}

  const HostedPieces& of(const Port& port, const std::vector<int64_t>& shape) {
    auto found = placed_.find(port.name);
    if (found == placed_.end()) found = placed_.emplace(port.name, placer_(port, shape)).first;
    TENON_ASSERT(bytes_in(found->second) == bytes_of(port.dtype, shape));
    return found->second;
  }

 private:
  const OutputPlacer& placer_;
  std::map<std::string, HostedPieces> placed_;
};

void copy_through(int gpu, std::byte* to, const std::byte* from, size_t bytes) {
  const DeviceScope scope(gpu);
  queue_copy(to, from, bytes, CU_STREAM_PER_THREAD);
  TENON_CUDA(cuStreamSynchronize, CU_STREAM_PER_THREAD);
}

void Lane::run(Session::State& session, std::span<const HostedInput> inputs, const OutputPlacer& placer) {
  check_hosted_inputs(session, inputs);
  InputShapes shapes;
  shapes.reserve(inputs.size());
  for (const HostedInput& input : inputs) shapes.push_back(input.shape);
  Places places(placer);
  for (Session::State::Network network; (network = session.network_for(shapes))->engine;) {
    try {
      return run_on_gpu(*network, inputs, shapes, places);
    } catch (const BoundPassed& passed) {
      if (!session.grow(network, passed)) throw;
    } catch (const Overflow&) {
      // The cure is sought on the host's copy of the inputs.
      if (!session.can_rebuild()) throw;
      break;
    }
  }
  TensorMap tensors;
  for (size_t i = 0; i < inputs.size(); ++i) tensors[session.input_types()[i].name] = joined_on_host(inputs[i]);
  for (const auto& [name, tensor] : session.run(tensors)) {
    const std::byte* next = tensor.data();
    for (const HostedPiece& piece : places.of({name, tensor.dtype()}, tensor.shape())) {
      if (piece.data != nullptr) copy_now(piece.gpu, piece.data, next, piece.bytes);
      next += piece.bytes;
    }
  }
}

void Lane::run_on_gpu(const LoadedNetwork& network, std::span<const HostedInput> inputs, const InputShapes& shapes,
                      Places& places) {
  const std::vector<Port>& ports = network.signature.outputs;
  const std::vector<int64_t> symbols = bind_symbols(network.signature, shapes);
  gpu_ = network.engine->device();
  const DeviceScope scope(gpu_);
  if (!stream_) stream_ = own_stream_.emplace(gpu_).handle();
  inputs_.resize(inputs.size());
  outputs_.resize(ports.size());

  // A host must be told an output's shape before it gives any memory, and data may yet decide that.
  const bool has_host_steps = !program_of(*network.engine).script.empty();
  const auto is_settled = [&](size_t i) {
    const auto is_known = [&](const Dim& size) {
      return std::ranges::all_of(symbols_in(size), [&](int symbol) { return is_of_inputs(network.signature, symbol); });
    };
    return !has_host_steps || std::ranges::all_of(ports[i].shape, is_known);
  };
  std::vector<const void*> sources(inputs.size());
  std::vector<void*> targets(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const std::vector<int64_t> bound =
        is_settled(i) ? evaluate(ports[i].shape, symbols) : output_bounds(network.signature, symbols)[i];
    const HostedPieces* pieces = is_settled(i) ? &places.of(ports[i], bound) : nullptr;
    const bool is_direct = pieces != nullptr && is_in_place(*pieces) && !overlaps_any(pieces->front(), inputs);
    targets[i] = is_direct ? pieces->front().data : on_device(outputs_[i], bytes_of(ports[i].dtype, bound));
  }

  InputShapes results;
  std::vector<size_t> left_on_host;
  const auto fetch = [&](size_t i) {
    if (targets[i] != outputs_[i].device.data()) return;
    if (download(places.of(ports[i], results[i]), outputs_[i])) left_on_host.push_back(i);
  };
  try {
    for (size_t i = 0; i < inputs.size(); ++i) sources[i] = upload(inputs[i].pieces, inputs_[i]);
    network.contexts->run(shapes, sources, targets, *stream_, [&](const InputShapes& true_shapes) {
      results = true_shapes;
      for (size_t i = 0; i < ports.size(); ++i)
        if (is_settled(i)) fetch(i);
      TENON_CUDA(cuStreamSynchronize, *stream_);
    });
    // Only now is it known that the run had no fault, and so that these shapes are right.
    if (has_host_steps) {
      for (size_t i = 0; i < ports.size(); ++i)
        if (!is_settled(i)) fetch(i);
      TENON_CUDA(cuStreamSynchronize, *stream_);
    }
  } catch (const std::exception&) {
    // The host may free its memory as soon as it hears.
    driver().cuStreamSynchronize(*stream_);
    throw;
  }
  for (const size_t i : left_on_host) {
    const std::byte* next = outputs_[i].host.span().data();
    for (const HostedPiece& piece : places.of(ports[i], results[i])) {
      if (piece.data != nullptr && !piece.gpu) std::copy_n(next, piece.bytes, piece.data);
      next += piece.bytes;
    }
  }
}

const void* Lane::upload(const HostedPieces& pieces, Staging& staging) {
  if (is_in_place(pieces)) return pieces.front().data;
  const size_t bytes = bytes_in(pieces);
  std::byte* const device = on_device(staging, bytes);
  size_t sent = 0, joined = 0;
  const auto send = [&] {
    if (joined > sent) copy(device + sent, staging.host.span().data() + sent, joined - sent);
    sent = joined;
  };
  for (const HostedPiece& piece : pieces) {
    if (piece.gpu || pieces.size() == 1) {
      send();
      copy(device + joined, piece.data, piece.bytes);
      sent = joined += piece.bytes;
      continue;
    }
    std::copy_n(piece.data, piece.bytes, on_host(staging, bytes) + joined);
    joined += piece.bytes;
    if (joined - sent >= kUploadBytes) send();
  }
  send();
  return device;
}

bool Lane::download(const HostedPieces& pieces, Staging& staging) {
  bool is_split_on_host = false;
  size_t offset = 0;
  for (const HostedPiece& piece : pieces) {
    if (piece.data != nullptr && (piece.gpu || pieces.size() == 1))
      copy(piece.data, staging.device.data() + offset, piece.bytes);
    else
      is_split_on_host |= piece.data != nullptr;
    offset += piece.bytes;
  }
  if (is_split_on_host) copy(on_host(staging, offset), staging.device.data(), offset);
  return is_split_on_host;
}

std::byte* Lane::on_device(Staging& staging, size_t bytes) const {
  if (staging.device.size() < bytes) {
    staging.device = {};  // The old one goes first, so that both need not fit.
    staging.device = DeviceBuffer(gpu_, with_room(bytes), "a copy of an input or an output");
  }
  return staging.device.data();
}

std::byte* Lane::on_host(Staging& staging, size_t bytes) const {
  if (staging.host.span().size() < bytes) staging.host = PinnedBuffer(gpu_, with_room(bytes));
  return staging.host.span().data();
}

bool Lane::is_in_place(const HostedPieces& pieces) const {
  return pieces.size() == 1 && pieces[0].gpu == gpu_ && pieces[0].data != nullptr &&
         reinterpret_cast<uintptr_t>(pieces[0].data) % kPortAlignment == 0;
}

void Lane::copy(std::byte* to, const std::byte* from, size_t bytes) const { queue_copy(to, from, bytes, *stream_); }

}  // namespace tenon
