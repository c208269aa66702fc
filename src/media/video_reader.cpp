#include "media/video_reader.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/address.h"
#include "base/error.h"

namespace tenon {
namespace {

constexpr std::chrono::milliseconds kFirstWait{500}, kLongestWait{30'000}, kWaitStep{20};
/// A connection that lasts this long starts the waits afresh.
constexpr auto kSteadyConnection = std::chrono::seconds(10);
/// The last frame starts before the end, and the sound may outlast it.
constexpr double kSlackAtTheEndSeconds = 2;

}  // namespace

VideoReader::VideoReader(InputFile input, bool paced, const std::atomic<bool>& stop, Notice notice)
    : input_(std::move(input)), paced_(paced), stop_(stop), notice_(std::move(notice)) {}

bool VideoReader::read(VideoPicture& picture) {
  while (!stop_) {
    if (!decoder_) decoder_.emplace(input_, paced_, stop_);
    if (decoder_->read(picture)) {
      if (!connected_ && frames_ > 0 && notice_) notice_(format("{} is back", quote(input_.name())));
      if (!connected_) connected_ = Clock::now();
      ++frames_;
      last_seconds_ = picture.time_seconds;
      picture.time_seconds += earlier_seconds_;
      return true;
    }
    if (stop_) break;
    const VideoDecoder::Outcome outcome = decoder_->finish();
    decoder_.reset();
    if (!is_remote(input_) || frames_ == 0 || has_reached_its_end(outcome)) {
      if (!outcome.fault.empty()) fail_to_read(outcome.fault);
      break;
    }
    if (!stop_) wait_to_reopen(outcome.fault);
  }
  return false;
}

/// An address does not tell a recording or a photograph from a camera, and opening those again would repeat them.
bool VideoReader::has_reached_its_end(const VideoDecoder::Outcome& outcome) const {
  if (!connected_) return false;
  const double length = outcome.length_seconds;
  if (input_.kind == InputKind::kCamera) {
    if (length <= 0) return frames_ == 1 && names_readable_image(path_in_address(input_.path));
    if (last_seconds_ + kSlackAtTheEndSeconds < length) return false;
  }
  if (!is_http(input_.path)) return true;
  if (outcome.lacked_size) return false;
  // Fragmented MP4 gives the length of its first fragments, and MPEG-TS or raw H.264 gives none even in a file.
  const bool kept_to_length = length > 0 && last_seconds_ <= length;
  return kept_to_length || VideoDecoder::states_size(input_, stop_);
}

void VideoReader::fail_to_read(const std::string& fault) const {
  if (is_remote(input_)) {
    fail(ErrorCode::kIo, "cannot read {} after {} frames ({}). Check its address and its connection.",
         quote(input_.name()), frames_, printable(fault));
  }
  fail(ErrorCode::kInvalidFile, "the video {} is cut or damaged, and gave {} frames ({}). Download or save it again.",
       quote(input_.name()), frames_, printable(fault));
}

void VideoReader::wait_to_reopen(const std::string& fault) {
  const bool was_steady = connected_ && Clock::now() - *connected_ >= kSteadyConnection;
  wait_ = was_steady ? kFirstWait : std::clamp(2 * wait_, kFirstWait, kLongestWait);
  if (notice_) {
    notice_(format("{} {}{}; opening it again in {:g} s", quote(input_.name()),
                   connected_ ? "dropped" : "is still down", fault.empty() ? "" : format(" ({})", printable(fault)),
                   std::chrono::duration<double>(wait_).count()));
  }
  earlier_seconds_ += std::exchange(last_seconds_, 0) + std::chrono::duration<double>(wait_).count();
  connected_.reset();
  for (const auto until = Clock::now() + wait_; !stop_ && Clock::now() < until;) std::this_thread::sleep_for(kWaitStep);
}

}  // namespace tenon
