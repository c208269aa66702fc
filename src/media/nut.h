// Reads one stream of video in NUT, the container in which FFmpeg sends each frame at once, with its own time.
// Checksums are passed over, since the bytes come straight from a process of ours.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "media/image.h"

namespace tenon {

class NutReader {
 public:
  /// Gives at least one byte, or none at the end.
  using Source = std::function<size_t(std::span<std::byte>)>;

  enum class Content : uint8_t { kRawRgb, kCoded };

  /// `name` is for messages.
  NutReader(Source source, std::string name, Content content = Content::kRawRgb)
      : source_(std::move(source)), name_(std::move(name)), content_(content), buffer_(size_t{1} << 16) {}

  /// Reads a frame into `pixels`, reusing their memory, and gives its time in seconds. Nothing where the bytes end.
  /// Throws kInvalidFile for anything else than such a stream, and kUnsupported past the limits of an image.
  std::optional<double> read(std::vector<uint8_t>& pixels);
  /// Zero if the stream has not said.
  double frame_rate() const { return frame_rate_; }
  /// Of the last frame.
  bool is_key() const { return is_key_; }
  /// The codec's own data, once after each time that it came.
  std::optional<std::string> take_codec_data() { return std::exchange(codec_data_, std::nullopt); }
  /// Of a source that FFmpeg opened through a script. Zero for a live one.
  double length_seconds() const { return length_seconds_; }

 private:
  /// What a frame's first byte stands for.
  struct Code {
    uint64_t flags = 0;
    uint64_t time_step = 0;
    uint64_t size_factor = 0;
    uint64_t size_rest = 0;
    uint64_t reserved = 0;
    uint64_t prefix = 0;
  };

  void fill(std::span<std::byte> bytes);
  uint8_t byte();
  uint64_t number();
  uint64_t signed_number();
  std::string text(uint64_t length);
  void require(bool condition) const;

  void read_packet();
  void read_main_header();
  void read_stream_header();
  void read_side_data();
  double read_frame(const Code& code, std::vector<uint8_t>& pixels);

  Source source_;
  std::string name_;
  Content content_;
  std::vector<std::byte> buffer_;
  std::span<std::byte> unread_;
  uint64_t position_ = 0;

  std::vector<Code> codes_;
  std::vector<std::string> prefixes_;  ///< Starts of frames that are left out of the stream.
  double tick_seconds_ = 0;
  uint64_t short_time_bits_ = 0;
  uint64_t time_ = 0;
  bool has_stream_ = false;
  double frame_rate_ = 0;
  bool is_key_ = false;
  std::optional<std::string> codec_data_;
  double length_seconds_ = 0;
};

}  // namespace tenon
