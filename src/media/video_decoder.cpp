#include "media/video_decoder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/open_file.h"
#include "media/image_formats.h"
#include "media/nut.h"

namespace tenon {
namespace {

/// With these FFmpeg rounds as the GPU's conversion does. Its quick way is a level darker, which moves boxes by pixels.
constexpr std::string_view kExactColors = "neighbor+accurate_rnd+full_chroma_int";

class FfmpegDecoder final : public VideoDecoder {
 public:
  FfmpegDecoder(const InputFile& input, bool paced, const std::atomic<bool>& stop, std::string_view codec = {})
      : input_(input),
        stop_(stop),
        connection_(input, paced, stop,
                    format("-vf settb=1/{0},showinfo=checksum=0,metadata=mode=print:key=lavf.concatdec.duration,"
                           "scale=flags={1} "
                           "-noautoscale -c:v rawvideo -threads 1 -pix_fmt rgb24 -enc_time_base 1:{0} -flush_packets 1 "
                           "-write_index 0 -f nut pipe:1",
                           kTicksPerSecond, kExactColors),
                    codec),
        frames_([this](std::span<std::byte> bytes) { return connection_.read_some(bytes); }, input.name()) {}

  bool read(VideoPicture& picture) override {
    Image& image = picture.image;
    const std::optional<double> time = frames_.read(image.pixels);
    if (!time || stop_) return false;
    FfmpegLog& log = connection_.log();
    const std::optional<FfmpegLog::Size> size = log.size_of_frame(*time, std::ssize(image.pixels) / 3);
    if (!size) {
      fail(ErrorCode::kInvalidFile, "FFmpeg did not tell the size of a frame of {}. Try another release of it.",
           quote(input_.name()));
    }
    check_image_size(size->width, size->height, input_.name());
    image.width = static_cast<int>(size->width);
    image.height = static_cast<int>(size->height);
    if (!look_) look_ = std::make_shared<VideoLook>(log.look());
    picture.on_gpu.reset();
    picture.time_seconds = *time;
    picture.frame_rate = frames_.frame_rate();
    picture.look = look_;
    return true;
  }

  std::string take_damage() override {
    const FfmpegLog& log = connection_.log();
    const bool is_new = std::exchange(told_damage_, log.damage_count()) != log.damage_count();
    return is_new ? connection_.shown(log.damage()) : "";
  }

  VideoOutcome finish() override { return connection_.finish(look_ != nullptr); }

  /// Once something was damaged: the codec that H.264 or HEVC may have turned into. Otherwise empty.
  std::string_view other_codec() {
    const std::optional<FfmpegLog::Stream> stream = connection_.log().stream();
    if (!stream || connection_.log().damage_count() == 0) return {};
    return stream->codec == "h264" ? "hevc" : stream->codec == "hevc" ? "h264" : "";
  }

 private:
  const InputFile& input_;
  const std::atomic<bool>& stop_;
  VideoConnection connection_;
  NutReader frames_;
  std::shared_ptr<const VideoLook> look_;
  int64_t told_damage_ = 0;
};

/// A file of MPEG-TS may change its codec, and FFmpeg keeps to one. So where that leaves a gap, a second FFmpeg is
/// asked for the pictures of the other.
class TransportStreamDecoder final : public VideoDecoder {
 public:
  TransportStreamDecoder(const InputFile& input, bool paced, const std::atomic<bool>& stop)
      : input_(input), stop_(stop), first_(input, paced, stop) {}

  bool read(VideoPicture& picture) override {
    const bool goes_on = current_->peek() && current_->next.time_seconds <= current_->due_seconds;
    if (!goes_on && !second_ && !first_.decoder.other_codec().empty())
      second_.emplace(input_, false, stop_, first_.decoder.other_codec());
    if (!goes_on && second_) {
      Part& other = current_ == &first_ ? *second_ : first_;
      if (other.peek() && (!current_->peek() || other.next.time_seconds < current_->next.time_seconds))
        current_ = &other;
    }
    if (!current_->peek()) return false;
    std::swap(picture, current_->next);
    current_->has_next = false;
    const double step = picture.frame_rate > 0 ? 1 / picture.frame_rate : 0;
    current_->due_seconds = picture.time_seconds + 1.5 * step;
    // The two mend a jump in the file's times in different ways.
    if (second_ && second_->has_had_any) picture.time_seconds = std::max(picture.time_seconds, earliest_seconds_);
    earliest_seconds_ = picture.time_seconds + step;
    return true;
  }

  std::string take_damage() override { return first_.decoder.take_damage(); }
  VideoOutcome finish() override { return first_.decoder.finish(); }

 private:
  struct Part {
    Part(const InputFile& input, bool paced, const std::atomic<bool>& stop, std::string_view codec = {})
        : decoder(input, paced, stop, codec) {}

    bool peek() {
      if (!has_next && !has_ended) has_ended = !(has_next = decoder.read(next));
      has_had_any |= has_next;
      return has_next;
    }

    FfmpegDecoder decoder;
    VideoPicture next;
    bool has_next = false, has_ended = false, has_had_any = false;
    double due_seconds = 0;  ///< A picture later than this follows a gap.
  };

  const InputFile& input_;
  const std::atomic<bool>& stop_;
  Part first_;
  std::optional<Part> second_;
  Part* current_ = &first_;
  double earliest_seconds_ = 0;
};

bool is_transport_stream_file(const InputFile& input) {
  constexpr size_t kPacketBytes = 188;
  if (is_remote(input)) return false;
  const Bytes head = OpenFile(input.path, "video").head();
  return head.size() > kPacketBytes && head.text()[0] == 'G' && head.text()[kPacketBytes] == 'G';
}

}  // namespace

std::unique_ptr<VideoDecoder> ffmpeg_decoder(const InputFile& input, bool paced, const std::atomic<bool>& stop) {
  if (is_transport_stream_file(input)) return std::make_unique<TransportStreamDecoder>(input, paced, stop);
  return std::make_unique<FfmpegDecoder>(input, paced, stop);
}

}  // namespace tenon
