#pragma once

#include <atomic>

#include "media/ffmpeg.h"
#include "media/inputs.h"
#include "media/nut.h"
#include "pipeline/pixel_pool.h"

namespace tenon {

/// The frames of a video or a camera, upright and in RGB, as FFmpeg decodes them.
class VideoReader {
 public:
  /// With `live`, frames bear the time at which they came, and a file plays at its own pace. The references must
  /// outlive the reader.
  VideoReader(const InputFile& input, bool live, PixelPool& pool, const std::atomic<bool>& stop);

  /// Nothing at the end, or once `stop` is set. A video that is cut or damaged throws after its last frame.
  std::optional<Frame> next();

 private:
  bool is_remote() const { return input_.kind == InputKind::kCamera || is_address(input_.path); }
  size_t read_some(std::span<std::byte> bytes);
  void check_ending();

  InputFile input_;
  std::string source_;
  bool live_;
  PixelPool& pool_;
  const std::atomic<bool>& stop_;
  Ffmpeg ffmpeg_;
  NutReader frames_;
  int64_t count_ = 0;
};

}  // namespace tenon
