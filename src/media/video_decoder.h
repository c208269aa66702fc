#pragma once

#include <atomic>
#include <memory>

#include "media/ffmpeg.h"
#include "media/inputs.h"
#include "media/nut.h"

namespace tenon {

/// Upright, in RGB, and at its own size.
struct VideoPicture {
  Image image;
  double time_seconds = 0;  ///< From the start.
  double frame_rate = 0;    ///< Zero if it is not known.
  std::shared_ptr<const VideoLook> look;
};

/// One run of FFmpeg over a video, or over one connection to a camera.
class VideoDecoder {
 public:
  struct Outcome {
    /// Why it failed, or what was damaged, with no secret of the address. Empty if all was well.
    std::string fault;
    double length_seconds = 0;  ///< What an address said of itself. Zero for a live one.
    bool lacked_size = false;   ///< A web server closed the connection, and had not said when it would.
  };

  /// With `paced`, a file plays at its own speed. The references must outlive the decoder.
  VideoDecoder(const InputFile& input, bool paced, const std::atomic<bool>& stop);

  /// Reuses the picture's memory. False at the end, or once `stop` is set.
  bool read(VideoPicture& picture);
  /// Once `read` has reached the end.
  Outcome finish();

  /// Asks an HTTP address, over a connection of its own, whether it states its size in bytes. False with no answer.
  static bool states_size(const InputFile& input, const std::atomic<bool>& stop);

 private:
  struct Opening {
    std::vector<std::string> arguments;
    std::string script;  ///< For its standard input.
  };

  static Opening opening_of(const InputFile& input, bool paced);
  VideoDecoder(const InputFile& input, const std::atomic<bool>& stop, const Opening& opening);
  size_t read_some(std::span<std::byte> bytes);

  const InputFile& input_;
  const std::atomic<bool>& stop_;
  Ffmpeg ffmpeg_;
  NutReader frames_;
  std::shared_ptr<const VideoLook> look_;
  bool is_silent_ = false;
};

/// Whether it is a camera or has an address, so that its faults are those of a connection.
bool is_remote(const InputFile& input);

}  // namespace tenon
