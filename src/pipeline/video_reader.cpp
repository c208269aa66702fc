#include "pipeline/video_reader.h"

#include "base/error.h"
#include "base/file.h"
#include "io/text.h"

namespace tenon {
namespace {

/// FFmpeg itself would wait for ever on a network that goes silent.
constexpr auto kLongestSilence = std::chrono::seconds(30);

std::vector<std::string> arguments_for(const InputFile& input, bool live) {
  std::vector<std::string> arguments;
  if (live && input.kind == InputKind::kVideo) arguments = {"-re"};
  // Threads that each take a frame would hold frames back.
  if (input.kind == InputKind::kCamera) arguments = {"-thread_type", "slice"};
  if (is_address(input.path)) {
    arguments.insert(arguments.end(), {"-i", input.path});
  } else if (input.kind == InputKind::kCamera) {
    arguments.insert(arguments.end(), {"-f", "v4l2", "-i", input.path});
  } else {
    // We word these faults better, and FFmpeg would wait for ever on a named pipe.
    refuse_lfs_pointer(map_file(input.path, "video").text(), input.path);
    // Neither the file's name nor a playlist in it can lead to another protocol.
    arguments.insert(arguments.end(), {"-protocol_whitelist", "file", "-i", "file:" + input.path});
  }
  // A fine unit of time keeps the frames of a video whose rate varies apart.
  arguments.insert(arguments.end(), {"-map",
                                     "0:v:0",
                                     "-map_metadata",
                                     "-1",
                                     "-map_chapters",
                                     "-1",
                                     "-c:v",
                                     "rawvideo",
                                     "-threads",
                                     "1",
                                     "-pix_fmt",
                                     "rgb24",
                                     "-enc_time_base",
                                     "1:90000",
                                     "-flush_packets",
                                     "1",
                                     "-write_index",
                                     "0",
                                     "-f",
                                     "nut",
                                     "pipe:1"});
  return arguments;
}

}  // namespace

VideoReader::VideoReader(const InputFile& input, bool live, PixelPool& pool, const std::atomic<bool>& stop)
    : input_(input),
      source_(without_credentials(input.path)),
      live_(live),
      pool_(pool),
      stop_(stop),
      ffmpeg_(arguments_for(input, live), Ffmpeg::Flow::kFromIt, format("reading {}", quote(source_))),
      frames_([this](std::span<std::byte> bytes) { return read_some(bytes); }, source_) {}

size_t VideoReader::read_some(std::span<std::byte> bytes) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestSilence;
  while (!stop_) {
    if (const std::optional<size_t> length = ffmpeg_.read_some(bytes)) return *length;
    if (is_remote() && std::chrono::steady_clock::now() > deadline) {
      fail(ErrorCode::kIo, "{} has sent nothing for {} s. Check its address and its connection.", quote(source_),
           kLongestSilence.count());
    }
  }
  return 0;
}

std::optional<Frame> VideoReader::next() {
  Image image{.pixels = pool_.take()};
  const std::optional<double> time = frames_.read(image);
  if (stop_) return std::nullopt;
  if (!time) {
    check_ending();
    return std::nullopt;
  }
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  Frame frame{.source = source_,
              .index = count_++,
              .time_seconds = live_ ? now.count() : *time,
              .frame_rate = frames_.frame_rate(),
              .live = live_};
  pool_.give_to(frame, std::move(image));
  return frame;
}

void VideoReader::check_ending() {
  const bool succeeded = ffmpeg_.wait();
  std::string cause = ffmpeg_.complaints();
  const bool is_camera = input_.kind == InputKind::kCamera;
  // FFmpeg gets past a file's damage and still succeeds. A camera that is joined midway always draws complaints.
  if (succeeded && count_ > 0 && (cause.empty() || is_camera)) return;
  const std::string shown = is_remote() ? input_.path : "file:" + input_.path;
  for (size_t at = 0; (at = cause.find(shown, at)) != std::string::npos; at += source_.size()) {
    cause.replace(at, shown.size(), source_);
  }
  if (cause.empty()) cause = succeeded ? "it has no frames" : "FFmpeg ended without a word";
  if (is_remote()) {
    fail(ErrorCode::kIo, "cannot read {} after {} frames ({}). Check its address and its connection.", quote(source_),
         count_, printable(cause));
  }
  fail(ErrorCode::kInvalidFile, "the video {} is cut or damaged, and gave {} frames ({}). Download or save it again.",
       quote(source_), count_, printable(cause));
}

}  // namespace tenon
