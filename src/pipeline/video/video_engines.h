#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <shared_mutex>

#include "pipeline/pictures/device_pool.h"
#include "pipeline/pictures/picture_kernels.h"
#include "pipeline/video/cuvid.h"

namespace tenon {

/// Stands before the number of streams that fit, in a refusal for lack of room.
constexpr std::string_view kRanOut = "ran out, and only";

/// Why a GPU does not decode a stream.
struct DecoderRefusal {
  std::string cause;
  bool lacks_room = false;
};

/// What a decoder is made for.
struct DecoderShape {
  cuvid::Codec codec = cuvid::kH264;
  unsigned width = 0;
  unsigned height = 0;
  unsigned extra_bits = 0;
  int surfaces = 0;

  friend bool operator==(const DecoderShape&, const DecoderShape&) = default;
};

/// What the streams that one GPU decodes share. Any thread may use it. On an H200 the driver takes 60 ms to say what it
/// can decode and 100 ms to make a decoder, and holds up other streams meanwhile, so both are kept for the next stream.
class VideoEngines {
 public:
  /// Throws kUnsupported, with the cause and the cure, if the GPU has no decoder that can be used.
  explicit VideoEngines(int device);

  int device() const { return device_; }
  const PictureKernels& kernels() const { return *kernels_; }
  DevicePool& frames() { return *frames_; }
  /// The most that have had a decoder at once.
  int most_streams() const { return most_streams_; }

  // These need a DeviceScope, and throw DecoderRefusal.
  void check(const cuvid::Sequence& sequence);
  /// The decoder must not outlive this.
  std::shared_ptr<void> open_decoder(const DecoderShape& shape);

 private:
  cuvid::Abilities abilities_for(cuvid::Codec codec, unsigned extra_bits);
  /// Null if there is no room.
  Owned<void> make_decoder(const DecoderShape& shape) const;
  Owned<void> take_idle(const DecoderShape& shape);
  std::shared_ptr<void> lend(Owned<void> decoder, const DecoderShape& shape);

  int device_;
  std::optional<PictureKernels> kernels_;
  std::shared_ptr<DevicePool> frames_;
  std::mutex asking_;
  std::map<std::pair<cuvid::Codec, unsigned>, cuvid::Abilities> abilities_;
  std::shared_mutex opening_;  ///< Held alone to learn whether there is room.
  std::mutex mutex_;
  std::deque<std::pair<DecoderShape, Owned<void>>> idle_;
  std::atomic<int> streams_ = 0;
  std::atomic<int> most_streams_ = 0;
};

}  // namespace tenon
