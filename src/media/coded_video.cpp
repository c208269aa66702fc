#include "media/coded_video.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

/// NUT has no negative times, and FFmpeg would shift them by an amount that it does not tell.
constexpr int kAddedSeconds = 100'000;
/// With no listing, a negative time among so many first pictures is taken for a trim.
constexpr int kLongestTrim = 600;
constexpr auto kLongestWaitForListing = std::chrono::seconds(5);
constexpr std::array<std::string_view, 4> kFfmpegCodecNames = {"h264", "hevc", "vp9", "av1"};
constexpr std::array<std::string_view, 4> kSubsampledFormats = {"yuv420p", "yuvj420p", "yuv420p10le", "yuv420p12le"};

std::string copying_words(const InputFile& input, bool paced) {
  // NUT cannot say that an edit list leaves a picture out. A list of the packets, sent along with the log, does.
  const std::string listing = input.kind == InputKind::kVideo
                                  ? "-c:v copy -bsf:v setts=ts=N -flush_packets 1 -f framecrc pipe:2 -map 0:v:0 "
                                    "-map_metadata -1 -map_chapters -1 "
                                  : "";
  // Bare H.264 and AVI have only the times of decoding. We do not need those otherwise, and FFmpeg would change both
  // times where they are out of order, so they become a count. Without sync points NUT has side data.
  return listing + format(
                       "-c:v copy -bsf:v setts=pts=if(lt(PTS\\,-1e18)\\,DTS-min(STARTDTS\\,0)\\,PTS):dts=N-{0}/2/TB "
                       "-output_ts_offset {0} -flush_packets {1} "
                       "-write_index 0 -syncpoints none -strict experimental -f nut pipe:1",
                       kAddedSeconds, paced || is_remote(input) ? 1 : 0);
}

}  // namespace

CodedVideo::CodedVideo(const InputFile& input, bool paced, const std::atomic<bool>& stop)
    : input_(input),
      stop_(stop),
      connection_(input, paced, stop, copying_words(input, paced)),
      packets_([this](std::span<std::byte> bytes) { return connection_.read_some(bytes); }, input.name(),
               NutReader::Content::kCoded),
      has_listing_(input.kind == InputKind::kVideo) {}

bool CodedVideo::read(CodedPicture& picture) {
  const std::optional<double> time = packets_.read(picture.bytes);
  if (!time || stop_) return false;
  if (!codec_) learn_format();
  if (!refusal_.empty()) return false;
  // Far beyond any video, and within an int64.
  constexpr double kLongestSeconds = 1e12;
  picture.ticks = std::llround(std::clamp(*time - kAddedSeconds, -kLongestSeconds, kLongestSeconds) * kTicksPerSecond);
  picture.is_key = packets_.is_key();
  picture.is_damaged = false;
  const int64_t packet = packets_read_++;
  picture.is_left_out = is_left_out(packet) || (!has_listing_ && picture.ticks < 0 && packet < kLongestTrim);
  const std::optional<std::string> data = packets_.take_codec_data();
  if (codec_ == VideoCodec::kH264 || codec_ == VideoCodec::kHevc) {
    if (data) picture.is_damaged = !annex_b_.configure(*codec_, *data);
    picture.is_damaged |= !annex_b_.convert(picture.bytes);
    // MPEG-TS may change its codec, and FFmpeg then copies on without a word.
    const VideoCodec announced = annex_b_.has_lengths() ? *codec_ : codec_announced_by(picture.bytes, *codec_);
    if (announced != codec_) {
      codec_ = announced;
      annex_b_ = {};
      picture.is_key = has_changed_codec_ = true;
    }
  }
  picture.codec = *codec_;
  picture.is_one_picture = !has_changed_codec_;
  return true;
}

bool CodedVideo::is_left_out(int64_t packet) {
  // FFmpeg writes a packet's line at about the same time as the packet.
  const auto deadline = std::chrono::steady_clock::now() + kLongestWaitForListing;
  while (has_listing_ && packet >= listed_ && !stop_) {
    FfmpegLog& log = connection_.log();
    listed_ = log.listed_packets();
    left_out_.merge(log.take_left_out_packets());
    has_listing_ = std::chrono::steady_clock::now() < deadline;
    if (packet >= listed_) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return left_out_.erase(packet) > 0;
}

void CodedVideo::learn_format() {
  const FfmpegLog::Stream stream = connection_.log().stream().value_or(FfmpegLog::Stream());
  const auto* name = std::ranges::find(kFfmpegCodecNames, stream.codec);
  if (name == kFfmpegCodecNames.end()) {
    refusal_ = format("its codec is {}", quote(stream.codec));
    return;
  }
  if (std::ranges::count(kSubsampledFormats, stream.pixel_format) == 0) {
    refusal_ = format("its pixels are {}, which is not 4:2:0", quote(stream.pixel_format));
    return;
  }
  const std::optional<PictureTurn> turn = stream.is_turned ? ask_for_turn() : PictureTurn();
  if (!turn) {
    refusal_ = "it is not turned by a right angle";
    return;
  }
  codec_ = static_cast<VideoCodec>(name - kFfmpegCodecNames.begin());
  format_ = {stream.is_full_range, *turn, packets_.frame_rate(), stream.look};
  if (const auto sides = split(stream.look.pixel_aspect, "/"); turn->swaps_sides() && sides.size() == 2)
    format_.look.pixel_aspect = format("{}/{}", sides[1], sides[0]);
}

/// The log has only an angle, which does not tell a mirrored picture from a turned one. MP4 has the whole matrix.
std::optional<PictureTurn> CodedVideo::ask_for_turn() const {
  VideoConnection asker(input_, false, stop_,
                        "-c:v copy -frames:v 1 -strict experimental -movflags frag_keyframe+empty_moov+delay_moov "
                        "-f mp4 pipe:1");
  std::string start(1024, '\0');
  std::span unfilled = std::as_writable_bytes(std::span(start));
  for (size_t length = 1; length > 0 && !unfilled.empty(); unfilled = unfilled.subspan(length))
    length = asker.read_some(unfilled);
  return turn_in_mp4(start);
}

VideoOutcome CodedVideo::finish(bool has_frames, bool is_first) {
  if (!refusal_.empty()) return {.refusal = refusal_};
  VideoOutcome outcome = connection_.finish(has_frames);
  outcome.length_seconds = packets_.length_seconds();
  // FFmpeg's decoder may manage, and if not says best what is wrong. An address that did not open is not asked twice.
  if (!has_frames && is_first && connection_.log().stream())
    outcome.refusal = format("it gave no frame: {}", outcome.fault);
  return outcome;
}

}  // namespace tenon
