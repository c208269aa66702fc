#include "media/video_decoder.h"

#include <array>

#include "base/address.h"
#include "base/error.h"
#include "base/open_file.h"
#include "io/text.h"
#include "media/image_formats.h"

namespace tenon {
namespace {

/// FFmpeg itself would wait for ever on a network that goes silent.
constexpr auto kLongestSilence = std::chrono::seconds(30);
constexpr int kFirstReleaseWithScriptOptions = 5;

void add_words(std::vector<std::string>& arguments, std::string_view words) {
  for (const std::string_view word : split(words, " ")) arguments.emplace_back(word);
}

std::string purpose_of(const InputFile& input) { return format("reading {}", quote(input.name())); }

std::string in_script_quotes(std::string_view text) {
  return format("'{}'", join(text, "", [](char c) { return c == '\'' ? std::string("'\\''") : std::string(1, c); }));
}

}  // namespace

bool is_remote(const InputFile& input) { return input.kind == InputKind::kCamera || is_address(input.path); }

VideoDecoder::Opening VideoDecoder::opening_of(const InputFile& input, bool paced) {
  Opening opening;
  std::vector<std::string>& arguments = opening.arguments;
  if (paced && input.kind == InputKind::kVideo) add_words(arguments, "-re");
  // Threads that each take a frame would hold frames back.
  if (input.kind == InputKind::kCamera) add_words(arguments, "-thread_type slice");
  if (is_address(input.path)) {
    // Every user of the machine can read a command line, so the address goes in a script of one file to "concatenate".
    const StreamAddress address = parse_address(input.path);
    opening.script = format("file {}\n", in_script_quotes(address.url));
    if (address.scheme == "rtsp") {
      // FFmpeg's own choice is UDP, whose lost packets smear the picture.
      const std::string transport = address.prefers_udp ? "udp" : "tcp";
      if (Ffmpeg::release(purpose_of(input)) >= kFirstReleaseWithScriptOptions) {
        opening.script += format("option rtsp_transport {}\n", transport);
      } else if (address.url == without_secrets(address.url)) {
        opening.script.clear();
        arguments.insert(arguments.end(), {"-rtsp_transport", transport, "-i", address.url});
      } else if (!address.prefers_udp) {
        fail(ErrorCode::kUnsupported,
             "this FFmpeg cannot be asked for TCP without showing the password of {} to every user of the machine. "
             "Install FFmpeg {} or newer, or write rtsp+udp:// for UDP, whose lost packets smear the picture",
             quote(input.name()), kFirstReleaseWithScriptOptions);
      }
    }
    if (!opening.script.empty()) {
      add_words(arguments,
                "-f concat -safe 0 -auto_convert 0 -segment_time_metadata 1 -protocol_whitelist "
                "pipe,http,https,httpproxy,tls,tcp,udp,rtp,srtp,srt,rtmp,rtmps,crypto,data -i pipe:0");
    }
  } else if (input.kind == InputKind::kCamera) {
    arguments.insert(arguments.end(), {"-f", "v4l2", "-i", input.path});
  } else {
    // We word these faults better, and FFmpeg would wait for ever on a named pipe.
    refuse_lfs_pointer(OpenFile(input.path, "video").head().text(), input.path);
    // Neither the file's name nor a playlist in it can lead to another protocol.
    arguments.insert(arguments.end(), {"-protocol_whitelist", "file", "-i", "file:" + input.path});
  }
  add_words(arguments, format("-map 0:v:0 -map_metadata -1 -map_chapters -1 -vf settb=1/{0},showinfo=checksum=0,"
                              "metadata=mode=print:key=lavf.concatdec.duration,scale -noautoscale -c:v rawvideo "
                              "-threads 1 -pix_fmt rgb24 -enc_time_base 1:{0} -flush_packets 1 -write_index 0 "
                              "-f nut pipe:1",
                              kTicksPerSecond));
  return opening;
}

VideoDecoder::VideoDecoder(const InputFile& input, bool paced, const std::atomic<bool>& stop)
    : VideoDecoder(input, stop, opening_of(input, paced)) {}

VideoDecoder::VideoDecoder(const InputFile& input, const std::atomic<bool>& stop, const Opening& opening)
    : input_(input),
      stop_(stop),
      ffmpeg_(opening.arguments, Ffmpeg::Role::kDecoder, purpose_of(input)),
      frames_([this](std::span<std::byte> bytes) { return read_some(bytes); }, input.name()) {
  ffmpeg_.write(opening.script);
  ffmpeg_.end_input();
}

size_t VideoDecoder::read_some(std::span<std::byte> bytes) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestSilence;
  while (!stop_ && !is_silent_) {
    if (const std::optional<size_t> length = ffmpeg_.read_some(bytes)) return *length;
    is_silent_ = is_remote(input_) && std::chrono::steady_clock::now() > deadline;
  }
  return 0;
}

bool VideoDecoder::read(VideoPicture& picture) {
  Image& image = picture.image;
  const std::optional<double> time = frames_.read(image.pixels);
  if (!time || stop_) return false;
  FfmpegLog& log = ffmpeg_.log();
  const std::optional<FfmpegLog::Size> size = log.size_of_frame(*time, std::ssize(image.pixels) / 3);
  if (!size) {
    fail(ErrorCode::kInvalidFile, "FFmpeg did not tell the size of a frame of {}. Try another release of it.",
         quote(input_.name()));
  }
  check_image_size(size->width, size->height, input_.name());
  image.width = static_cast<int>(size->width);
  image.height = static_cast<int>(size->height);
  if (!look_) look_ = std::make_shared<VideoLook>(log.look());
  picture.time_seconds = *time;
  picture.frame_rate = frames_.frame_rate();
  picture.look = look_;
  return true;
}

VideoDecoder::Outcome VideoDecoder::finish() {
  if (is_silent_) return {format("it sent nothing for {} s", kLongestSilence.count())};
  const bool succeeded = ffmpeg_.wait(), has_frames = look_ != nullptr;
  const FfmpegLog& log = ffmpeg_.log();
  std::string fault = succeeded && has_frames ? log.damage() : log.errors();
  if (fault.empty() && !(succeeded && has_frames))
    fault = succeeded ? "it has no frames" : "FFmpeg ended without a word";
  if (is_address(input_.path))
    return {scrubbed(fault, input_.path), log.length_seconds(), !log.has_size().value_or(true)};
  const std::string given = "file:" + input_.path;
  for (size_t at = 0; (at = fault.find(given, at)) != std::string::npos; at += input_.path.size())
    fault.replace(at, given.size(), input_.path);
  return {fault};
}

bool VideoDecoder::states_size(const InputFile& input, const std::atomic<bool>& stop) {
  // FFmpeg tells of the headers only at a level at which it also tells of every packet.
  Opening opening = opening_of(input, false);
  opening.arguments.insert(opening.arguments.begin(), {"-loglevel", "repeat+level+trace"});
  VideoDecoder asker(input, stop, opening);
  const auto deadline = std::chrono::steady_clock::now() + kLongestSilence;
  std::array<std::byte, 4096> ignored{};
  while (!asker.ffmpeg_.log().has_size().has_value() && !stop && std::chrono::steady_clock::now() < deadline) {
    if (asker.ffmpeg_.read_some(ignored) != 0U) continue;
    asker.ffmpeg_.wait();
    break;
  }
  return asker.ffmpeg_.log().has_size().value_or(false);
}

}  // namespace tenon
