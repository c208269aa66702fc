// Runs a session on memory that a host program owns, wherever that lies.
#pragma once

#include "api/session.h"
#include "driver/resources.h"

namespace tenon {

/// Part of a dense tensor.
struct HostedPiece {
  std::byte* data = nullptr;  ///< Null for a part of an output that nobody wants.
  size_t bytes = 0;
  std::optional<int> gpu;  ///< Nothing for the host's memory.
};
using HostedPieces = std::vector<HostedPiece>;

struct HostedInput {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  HostedPieces pieces;  ///< They are only read.
};

/// Gives the pieces that an output of that shape goes into. It is called once for each output, perhaps before the run.
using OutputPlacer = std::function<HostedPieces(const Port& port, const std::vector<int64_t>& shape)>;

/// Throws kInvalidArgument unless each has the type of the session's input, and the bytes that its shape needs.
void check_hosted_inputs(const Session::State& session, std::span<const HostedInput> inputs);

/// Copies between any two places, of which at least one is on the GPU `gpu`, and waits.
void copy_through(int gpu, std::byte* to, const std::byte* from, size_t bytes);

/// A stream, and the buffers in which pieces are joined. It belongs to one thread at a time, and to one GPU.
class Lane {
 public:
  /// By default it makes a stream of its own.
  explicit Lane(std::optional<StreamHandle> stream = std::nullopt) : stream_(stream) {}

  /// The inputs are in the order of the session's. It returns once the outputs are in their places, and like
  /// `Session::run` it cures an overflow. A tensor that is one aligned piece on the session's GPU is not copied.
  void run(Session::State& session, std::span<const HostedInput> inputs, const OutputPlacer& placer);

 private:
  struct Staging {
    DeviceBuffer device;
    PinnedBuffer host;
  };
  class Places;

  void run_on_gpu(const LoadedNetwork& network, std::span<const HostedInput> inputs, const InputShapes& shapes,
                  Places& places);
  const void* upload(const HostedPieces& pieces, Staging& staging);
  /// Gives whether the host's pieces are left to be filled from `staging.host`, once the stream has been waited for.
  bool download(const HostedPieces& pieces, Staging& staging);
  std::byte* on_device(Staging& staging, size_t bytes) const;
  std::byte* on_host(Staging& staging, size_t bytes) const;
  bool is_in_place(const HostedPieces& pieces) const;
  void copy(std::byte* to, const std::byte* from, size_t bytes) const;

  int gpu_ = 0;
  std::optional<Stream> own_stream_;
  std::optional<StreamHandle> stream_;
  std::vector<Staging> inputs_;
  std::vector<Staging> outputs_;
};

}  // namespace tenon
