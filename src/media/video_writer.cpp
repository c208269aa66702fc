#include "media/video_writer.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/file.h"
#include "media/ffmpeg.h"

namespace tenon {
namespace {

constexpr double kUsualFrameRate = 25;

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

}  // namespace

VideoWriter::VideoWriter(std::string path, int width, int height, double frame_rate)
    : path_(std::move(path)), temporary_(temporary_beside(path_)), width_(width), height_(height) {
  // Throws now, in the usual words, for a path that cannot be written.
  {
    const AtomicFile trial(path_);
  }
  // Players expect 4:2:0, whose sides are even.
  const std::vector<std::string> arguments = {"-f",
                                              "rawvideo",
                                              "-pix_fmt",
                                              "rgb24",
                                              "-video_size",
                                              format("{}x{}", width, height),
                                              "-framerate",
                                              format("{}", frame_rate > 0 ? frame_rate : kUsualFrameRate),
                                              "-i",
                                              "pipe:0",
                                              "-vf",
                                              "pad=ceil(iw/2)*2:ceil(ih/2)*2",
                                              "-pix_fmt",
                                              "yuv420p",
                                              "file:" + temporary_};
  ffmpeg_ = std::make_unique<Ffmpeg>(arguments, Ffmpeg::Flow::kToIt, format("writing {}", quote(path_)));
}

VideoWriter::~VideoWriter() {
  ffmpeg_.reset();
  unlink(temporary_.c_str());
}

void VideoWriter::write(const Image& image) {
  if (image.width != width_ || image.height != height_) {
    fail(ErrorCode::kInvalidArgument, "the video {} is {} by {} pixels, so it cannot take a frame of {} by {}",
         quote(path_), width_, height_, image.width, image.height);
  }
  if (ffmpeg_->write(std::as_bytes(std::span(image.pixels)))) return;
  ffmpeg_->wait();
  fail_to_write();
}

void VideoWriter::finish() {
  if (!ffmpeg_->wait() || !ffmpeg_->complaints().empty()) fail_to_write();
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail(ErrorCode::kIo, "cannot write {}: {}", quote(path_), std::generic_category().message(errno));
  }
}

void VideoWriter::fail_to_write() {
  fail(ErrorCode::kIo, "FFmpeg cannot write {} ({}). Check the extension and the free space.", quote(path_),
       printable(ffmpeg_->complaints()));
}

}  // namespace tenon
