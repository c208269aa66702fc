#pragma once

#include "media/video_decoder.h"

namespace tenon {

using Notice = std::function<void(std::string_view)>;

/// The frames of a video or a camera. A camera that has given frames and then drops is opened again, for as long as it
/// takes, and `notice` hears of that. So is an address that is named like a video, but gives neither length nor size.
class VideoReader {
 public:
  /// With `paced`, a file plays at its own speed. `stop` must outlive the reader.
  VideoReader(InputFile input, bool paced, const std::atomic<bool>& stop, Notice notice);

  /// Reuses the picture's memory. False at the end, or once `stop` is set. A video that is cut or damaged throws after
  /// its last frame, and so does a camera that never gave one.
  bool read(VideoPicture& picture);

 private:
  using Clock = std::chrono::steady_clock;

  bool has_reached_its_end(const VideoDecoder::Outcome& outcome) const;
  [[noreturn]] void fail_to_read(const std::string& fault) const;
  void wait_to_reopen(const std::string& fault);

  InputFile input_;
  bool paced_;
  const std::atomic<bool>& stop_;
  Notice notice_;
  std::optional<VideoDecoder> decoder_;
  int64_t frames_ = 0;
  double last_seconds_ = 0;                     ///< Within this connection.
  double earlier_seconds_ = 0;                  ///< Of the connections and waits before it.
  std::optional<Clock::time_point> connected_;  ///< When this connection gave its first frame.
  std::chrono::milliseconds wait_{0};           ///< The last before reopening.
};

}  // namespace tenon
