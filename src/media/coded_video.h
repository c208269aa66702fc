#pragma once

#include "media/annex_b.h"
#include "media/display_matrix.h"
#include "media/nut.h"
#include "media/video_connection.h"

namespace tenon {

struct CodedPicture {
  VideoCodec codec = VideoCodec::kH264;
  std::vector<uint8_t> bytes;
  int64_t ticks = 0;         ///< From the start.
  bool is_left_out = false;  ///< A trim has kept it only for others to refer to.
  bool is_key = false;
  bool is_damaged = false;
  /// After a change of codec, FFmpeg may cut the bytes by the old one's rules. They are then no one picture, and their
  /// time is only near.
  bool is_one_picture = true;
};

/// What holds for all of a video's pictures, unless they say otherwise.
struct CodedFormat {
  bool is_full_range = false;
  PictureTurn turn;
  double frame_rate = 0;  ///< Zero if it is not known.
  VideoLook look;         ///< Of the upright picture.
};

/// The pictures of one VideoConnection, which FFmpeg only takes out of their container, in the order of decoding.
class CodedVideo {
 public:
  /// The arguments are those of a VideoConnection.
  CodedVideo(const InputFile& input, bool paced, const std::atomic<bool>& stop);

  /// Reuses the picture's memory. False at the end, once `stop` is set, or if the video is not of a VideoCodec in
  /// 4:2:0.
  bool read(CodedPicture& picture);
  /// Once a picture was read.
  const CodedFormat& traits() const { return format_; }
  /// The next picture will serve a new decoder, if it is a key frame.
  void start_afresh() { annex_b_.start_afresh(); }
  /// Once `read` has reached the end. `is_first` unless an earlier connection to it gave frames.
  VideoOutcome finish(bool has_frames, bool is_first);

 private:
  bool is_left_out(int64_t packet);
  void learn_format();
  std::optional<PictureTurn> ask_for_turn() const;

  const InputFile& input_;
  const std::atomic<bool>& stop_;
  VideoConnection connection_;
  NutReader packets_;
  int64_t packets_read_ = 0;
  bool has_listing_;
  int64_t listed_ = 0;
  std::set<int64_t> left_out_;
  AnnexB annex_b_;
  std::optional<VideoCodec> codec_;
  bool has_changed_codec_ = false;
  CodedFormat format_;
  std::string refusal_;
};

}  // namespace tenon
