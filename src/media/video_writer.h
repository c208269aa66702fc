#pragma once

#include <memory>
#include <optional>
#include <string>

#include "media/image.h"
#include "media/video_look.h"

namespace tenon {

class Ffmpeg;

/// Encodes a video with the FFmpeg program, in the format that the path's extension names. The file appears whole at
/// `finish`, or not at all.
class VideoWriter {
 public:
  /// Throws kUnsupported if FFmpeg is not installed. `frame_rate` is the usual one, and zero stands for 25.
  VideoWriter(std::string path, int width, int height, double frame_rate, const VideoLook& look = {});
  VideoWriter(const VideoWriter&) = delete;
  VideoWriter& operator=(const VideoWriter&) = delete;
  ~VideoWriter();

  const std::string& path() const { return path_; }

  /// The time is from any start. One that is not after the last counts as one usual step later. An image of another
  /// size is scaled to fit, between black bars.
  void write(const Image& image, double time_seconds);
  /// Saves it under the first path, or under another in the same folder. With `can_be_redrawn`, an MP4 bears the mark
  /// of media/drawn_mark.h.
  void finish(const std::string& path, bool can_be_redrawn);

 private:
  void send(std::string_view bytes);
  [[noreturn]] void fail_to_write();

  std::string path_;
  std::string temporary_;
  int width_ = 0;
  int height_ = 0;
  double frame_rate_ = 0;
  std::optional<double> last_seconds_;  ///< As it was given.
  double written_seconds_ = 0;
  std::unique_ptr<Ffmpeg> ffmpeg_;
};

}  // namespace tenon
