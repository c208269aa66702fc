#pragma once

#include <memory>

#include "media/image.h"
#include "media/video_connection.h"

namespace tenon {

/// Upright, in RGB, and at its own size.
struct VideoPicture {
  Image image;
  /// The pixels in a GPU's memory, in place of the image's own. One that `--every` passes over may have neither.
  std::shared_ptr<const uint8_t> on_gpu;
  int64_t index = 0;        ///< Which the VideoReader sets.
  double time_seconds = 0;  ///< From the start.
  double frame_rate = 0;    ///< Zero if it is not known.
  std::shared_ptr<const VideoLook> look;
};

/// The pictures of one VideoConnection.
class VideoDecoder {
 public:
  virtual ~VideoDecoder() = default;

  /// Reuses the picture's memory. False at the end, or once it is told to stop.
  virtual bool read(VideoPicture& picture) = 0;
  /// The last that was damaged, with no secret of the address. Empty if nothing was since the last call.
  virtual std::string take_damage() = 0;
  /// Once `read` has reached the end.
  virtual VideoOutcome finish() = 0;
};

/// Decodes on the CPU. The arguments are those of a VideoConnection.
std::unique_ptr<VideoDecoder> ffmpeg_decoder(const InputFile& input, bool paced, const std::atomic<bool>& stop);

}  // namespace tenon
