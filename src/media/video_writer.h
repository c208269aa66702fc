#pragma once

#include <memory>
#include <string>

#include "media/image.h"

namespace tenon {

class Ffmpeg;

/// Encodes a video with the FFmpeg program, in the format that the path's extension names. The file appears whole at
/// `finish`, or not at all.
class VideoWriter {
 public:
  /// Throws kUnsupported if FFmpeg is not installed. A `frame_rate` of zero stands for 25.
  VideoWriter(std::string path, int width, int height, double frame_rate);
  VideoWriter(const VideoWriter&) = delete;
  VideoWriter& operator=(const VideoWriter&) = delete;
  ~VideoWriter();

  /// `image` must have the video's size.
  void write(const Image& image);
  void finish();

 private:
  [[noreturn]] void fail_to_write();

  std::string path_;
  std::string temporary_;
  int width_ = 0;
  int height_ = 0;
  std::unique_ptr<Ffmpeg> ffmpeg_;
};

}  // namespace tenon
