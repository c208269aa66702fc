#pragma once

#include "media/video_decoder.h"

namespace tenon {

using Notice = std::function<void(std::string_view)>;

struct ReaderChoices {
  bool paced = false;  ///< A file plays at its own speed.
  int every = 1;       ///< Only frames whose index is a multiple are given.
  /// Opens a decoder on the GPU, whose first picture will have that index. May be empty.
  std::function<std::unique_ptr<VideoDecoder>(const InputFile& input, int64_t first_index)> open_on_gpu;
  bool needs_gpu = false;  ///< What that decoder refuses is an error, and does not go to FFmpeg's.
};

/// The frames of a video or a camera. A camera that has given frames and then drops is opened again, for as long as it
/// takes, and `notice` hears of that. So is an address that is named like a video, but gives neither length nor size.
class VideoReader {
 public:
  /// `notice` also hears of a camera's damaged frames. `stop` must outlive the reader.
  VideoReader(InputFile input, ReaderChoices choices, const std::atomic<bool>& stop, Notice notice);

  /// Reuses the picture's memory. False at the end, or once `stop` is set. A video that is cut or damaged throws after
  /// its last frame, and so does a camera that never gave one.
  bool read(VideoPicture& picture);

 private:
  using Clock = std::chrono::steady_clock;

  void count(VideoPicture& picture);
  void tell_of_damage();
  void turn_to_ffmpeg(const VideoOutcome& outcome);
  bool has_reached_its_end(const VideoOutcome& outcome) const;
  [[noreturn]] void fail_to_read(const std::string& fault) const;
  void wait_to_reopen(const std::string& fault);

  InputFile input_;
  ReaderChoices choices_;
  const std::atomic<bool>& stop_;
  Notice notice_;
  std::unique_ptr<VideoDecoder> decoder_;
  int64_t frames_ = 0;
  int64_t connection_frames_ = 0;
  int64_t repeats_ = 0;  ///< Frames to come that another decoder has given already.
  Clock::time_point next_damage_notice_;
  double last_seconds_ = 0;                     ///< Within this connection.
  double earlier_seconds_ = 0;                  ///< Of the connections and waits before it.
  std::optional<Clock::time_point> connected_;  ///< When this connection gave its first frame.
  std::chrono::milliseconds wait_{0};           ///< The last before reopening.
};

}  // namespace tenon
