// What FFmpeg writes to its standard error. Its frames come in a container that has one size for them all, so each
// frame's own size is read here, from the lines of the filter showinfo.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "media/video_look.h"

namespace tenon {

/// The unit of time in which FFmpeg is asked to count. A fine one keeps the frames of a video whose rate varies apart.
constexpr int kTicksPerSecond = 90'000;

class FfmpegLog {
 public:
  struct Size {
    int64_t width = 0;
    int64_t height = 0;
    friend bool operator==(const Size&, const Size&) = default;
  };

  /// Any piece of the log, which must have been written with the flag "level".
  void add(std::string_view text);

  /// The size of the next frame that came, given its time and its number of pixels. Nothing if no logged size fits.
  std::optional<Size> size_of_frame(double time_seconds, int64_t pixels);
  /// That of the first frame.
  const VideoLook& look() const { return look_; }
  /// Of a source that was opened through a script. Zero for a live one.
  double length_seconds() const { return length_seconds_; }
  /// Whether the web server's answer gave its size, as a file's does and a camera's cannot. Nothing until that is
  /// known: when a connection with no size has closed, or at the level "trace" once the headers have come.
  std::optional<bool> has_size() const { return has_size_; }

  /// Its last errors, on one line.
  std::string errors() const;
  /// The same for those that mean that part of the picture was lost. Empty if the video decoded whole.
  std::string damage() const;

 private:
  struct Resize {
    int64_t tick;
    Size size;
  };
  struct Complaint {
    std::string speaker;  ///< The part of FFmpeg, such as "h264".
    std::string text;
  };

  void add_line(std::string_view line);
  void add_frame(std::string_view line);
  void add_header(std::string_view line);
  void add_error(Complaint complaint);
  bool is_about_sound(const Complaint& complaint) const;

  std::string unfinished_;
  bool has_spoken_ = false;
  int64_t frames_ = 0;
  std::deque<Resize> sizes_;  ///< The present one first.
  VideoLook look_;
  double length_seconds_ = 0;
  std::optional<bool> has_size_;
  bool is_good_answer_ = false;  ///< Of the headers being read: they are no redirection's or refusal's.
  bool saw_size_ = false;
  std::set<std::string> sound_codecs_;
  std::deque<Complaint> errors_, damage_;
};

}  // namespace tenon
