#include "pipeline/video/video_engines.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {
namespace {

/// What a new decoder must leave free: this for frames that are under way and for graphs, and for each stream the
/// frames that may wait behind it.
constexpr size_t kSpareDeviceBytes = size_t{640} << 20;
constexpr size_t kFramesOfAStream = 6;

}  // namespace

VideoEngines::VideoEngines(int device) : device_(device), frames_(std::make_shared<DevicePool>(device)) {
  const DeviceScope scope(device);
  if (abilities_for(cuvid::kH264, 0).is_supported == 0)
    fail(ErrorCode::kUnsupported, "cuda:{} has no video decoder that its driver can use. Decode on the CPU", device);
  kernels_.emplace(device);
}

cuvid::Abilities VideoEngines::abilities_for(cuvid::Codec codec, unsigned extra_bits) {
  const cuvid::Library& library = cuvid::library();
  const std::scoped_lock lock(asking_);
  const auto [entry, is_new] =
      abilities_.try_emplace({codec, extra_bits}, cuvid::Abilities{codec, cuvid::kChroma420, extra_bits});
  if (is_new && library.get_abilities(&entry->second) != CUDA_SUCCESS) entry->second.is_supported = 0;
  return entry->second;
}

void VideoEngines::check(const cuvid::Sequence& sequence) {
  // The parser takes whole pictures from us, and would drop the second field of each.
  if (sequence.is_progressive == 0) throw DecoderRefusal{"it is interlaced"};
  if (sequence.chroma != cuvid::kChroma420 || sequence.extra_bits != sequence.extra_chroma_bits)
    throw DecoderRefusal{"its pixels are not 4:2:0"};
  const cuvid::Abilities abilities = abilities_for(sequence.codec, sequence.extra_bits);
  if (abilities.is_supported == 0)
    throw DecoderRefusal{format("this GPU has no decoder for its codec in {} bits", 8 + sequence.extra_bits)};
  const unsigned width = sequence.coded_width, height = sequence.coded_height;
  if (width < abilities.min_width || height < abilities.min_height || width > abilities.max_width ||
      height > abilities.max_height || width * height / 256 > abilities.max_macroblocks) {
    throw DecoderRefusal{format("it is {}x{}, and this GPU decodes its codec from {}x{} to {}x{}", width, height,
                                abilities.min_width, abilities.min_height, abilities.max_width, abilities.max_height)};
  }
  if (sequence.left < 0 || sequence.top < 0 || sequence.right <= sequence.left || sequence.bottom <= sequence.top ||
      sequence.right > static_cast<int>(width) || sequence.bottom > static_cast<int>(height)) {
    throw DecoderRefusal{"what it shows is not within its pictures"};
  }
}

Owned<void> VideoEngines::make_decoder(const DecoderShape& shape) const {
  // The surface keeps the coded size, so that nothing is ever scaled. Our kernel crops it.
  cuvid::DecoderRequest request{.width = shape.width,
                                .height = shape.height,
                                .surfaces = static_cast<cuvid::Long>(shape.surfaces),
                                .codec = shape.codec,
                                .chroma = cuvid::kChroma420,
                                .flags = cuvid::kOnVideoEngines,
                                .extra_bits = shape.extra_bits,
                                .max_width = shape.width,
                                .max_height = shape.height,
                                .surface_format = shape.extra_bits > 0 ? cuvid::kP016 : cuvid::kNv12,
                                .target_width = shape.width,
                                .target_height = shape.height,
                                .mapped_surfaces = 1};
  cuvid::Handle handle = nullptr;
  const CUresult result = cuvid::library().create_decoder(&handle, &request);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  if (result != CUDA_SUCCESS) throw DecoderRefusal{"the driver made no decoder for it: " + describe(result)};
  Owned<void> decoder(handle, {device_, [](void* made) { cuvid::library().destroy_decoder(made); }});
  const size_t waiting_bytes = (streams_ + 1) * kFramesOfAStream * 3 * shape.width * shape.height;
  if (free_device_bytes(device_) < kSpareDeviceBytes + waiting_bytes) return nullptr;
  return decoder;
}

/// If none has the shape, the oldest makes way for the one that will be made.
Owned<void> VideoEngines::take_idle(const DecoderShape& shape) {
  Owned<void> taken;
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return nullptr;
  const auto found = std::ranges::find(idle_, shape, &decltype(idle_)::value_type::first);
  if (found != idle_.end()) taken = std::move(found->second);
  idle_.erase(taken ? found : idle_.begin());
  return taken;
}

std::shared_ptr<void> VideoEngines::lend(Owned<void> decoder, const DecoderShape& shape) {
  const Releaser releaser = decoder.get_deleter();
  std::unique_lock lock(mutex_);
  most_streams_ = std::max<int>(most_streams_, ++streams_);
  lock.unlock();
  return {decoder.release(), [this, shape, releaser](void* handle) {
            const std::scoped_lock returning(mutex_);
            --streams_;
            idle_.emplace_back(shape, Owned<void>(handle, releaser));
          }};
}

std::shared_ptr<void> VideoEngines::open_decoder(const DecoderShape& shape) {
  if (Owned<void> idle = take_idle(shape)) return lend(std::move(idle), shape);
  {
    const std::shared_lock beside_others(opening_);
    if (Owned<void> made = make_decoder(shape)) return lend(std::move(made), shape);
  }
  const std::scoped_lock alone(opening_);
  std::unique_lock lock(mutex_);
  idle_.clear();
  lock.unlock();
  if (Owned<void> made = make_decoder(shape)) return lend(std::move(made), shape);
  const int fitting = streams_;
  throw DecoderRefusal{format("the decoders or the memory of cuda:{} {} {} {}", device_, kRanOut, fitting,
                              fitting == 1 ? "stream fits" : "streams fit"),
                       true};
}

}  // namespace tenon
