#include "media/video_writer.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/file.h"
#include "media/drawn_mark.h"
#include "media/ffmpeg.h"
#include "media/matroska.h"
#include "media/scaling.h"

namespace tenon {
namespace {

constexpr double kUsualFrameRate = 25;
/// Closer frames could round to one tick.
constexpr double kShortestStepSeconds = 2.0 / kTicksPerSecond;
constexpr int kFirstReleaseToPreferFpsMode = 6;

/// Hidden, in the same folder, and with the same extension, from which FFmpeg picks the format.
std::string temporary_beside(const std::string& path) {
  const size_t name = path.rfind('/') + 1;
  const size_t dot = path.rfind('.');
  uint64_t random = 0;
  if (dot == std::string::npos || dot < name || getentropy(&random, sizeof random) != 0) {
    fail(ErrorCode::kInvalidArgument, "cannot tell a video format from {}. Give it an extension, such as .mp4.",
         quote(path));
  }
  return format("{}.tenon-{:016x}{}", path.substr(0, name), random, path.substr(dot));
}

/// Takes the way back that the decoder came, and says of the result what the source said. A source that says nothing
/// was read as BT.601, so its copy gets the same numbers again, whatever a player takes them for.
std::string filters_for(const VideoLook& look) {
  constexpr std::pair<std::string_view, std::string_view> kMatrices[] = {
      {"", "bt601"}, {"bt470bg", "bt601"}, {"smpte170m", "bt601"}, {"bt2020nc", "bt2020"}, {"smpte240m", "smpte240m"}};
  const auto* known = std::ranges::find(kMatrices, look.matrix, [](const auto& matrix) { return matrix.first; });
  const auto [tag, matrix] = known != std::end(kMatrices) ? *known : decltype(*known){"bt709", "bt709"};
  const auto or_unknown = [](std::string_view name) { return name.empty() ? "unknown" : name; };
  // Players expect 4:2:0, whose sides are even.
  return format(
      "pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix={}:out_range=tv:flags=bicubic+accurate_rnd,format=yuv420p,"
      "setsar={}:max=65535,setparams=colorspace={}:color_primaries={}:color_trc={}",
      matrix, look.pixel_aspect.empty() ? "1" : look.pixel_aspect, or_unknown(tag), or_unknown(look.primaries),
      or_unknown(look.transfer));
}

}  // namespace

VideoWriter::VideoWriter(std::string path, int width, int height, double frame_rate, const VideoLook& look)
    : path_(std::move(path)),
      temporary_(temporary_beside(path_)),
      width_(width),
      height_(height),
      frame_rate_(frame_rate > 0 ? frame_rate : kUsualFrameRate) {
  // Throws now, in the usual words, for a path that cannot be written.
  {
    const AtomicFile trial(path_);
  }
  const std::string purpose = format("writing {}", quote(path_));
  const std::string timing = Ffmpeg::release(purpose) >= kFirstReleaseToPreferFpsMode ? "-fps_mode" : "-vsync";
  const std::vector<std::string> arguments = {"-f",
                                              "matroska",
                                              "-i",
                                              "pipe:0",
                                              "-vf",
                                              filters_for(look),
                                              timing,
                                              "passthrough",
                                              "-enc_time_base",
                                              format("1:{}", kTicksPerSecond),
                                              "file:" + temporary_};
  ffmpeg_ = std::make_unique<Ffmpeg>(arguments, Ffmpeg::Role::kEncoder, purpose);
  send(matroska_header(width, height, frame_rate_));
}

VideoWriter::~VideoWriter() {
  ffmpeg_.reset();
  unlink(temporary_.c_str());
}

void VideoWriter::write(const Image& image, double time_seconds) {
  if (image.width != width_ || image.height != height_) return write(fitted(image, width_, height_), time_seconds);
  if (last_seconds_) {
    const double step = time_seconds - *last_seconds_;
    written_seconds_ += step > 0 ? std::max(step, kShortestStepSeconds) : 1 / frame_rate_;
  }
  last_seconds_ = time_seconds;
  send(matroska_frame_header(std::llround(1e6 * written_seconds_), image.pixels.size()));
  send({reinterpret_cast<const char*>(image.pixels.data()), image.pixels.size()});
}

void VideoWriter::send(std::string_view bytes) {
  if (ffmpeg_->write(bytes)) return;
  ffmpeg_->wait();
  fail_to_write();
}

void VideoWriter::finish(const std::string& path, bool can_be_redrawn) {
  if (!ffmpeg_->wait() || !ffmpeg_->log().errors().empty()) fail_to_write();
  if (can_be_redrawn && path_.ends_with(".mp4")) mark_mp4_as_drawn(temporary_);
  if (std::rename(temporary_.c_str(), path.c_str()) != 0) {
    fail(ErrorCode::kIo, "cannot write {}: {}", quote(path), std::generic_category().message(errno));
  }
}

void VideoWriter::fail_to_write() {
  fail(ErrorCode::kIo, "FFmpeg cannot write {} ({}). Check the extension and the free space.", quote(path_),
       printable(ffmpeg_->log().errors()));
}

}  // namespace tenon
