#include "pipeline/detection/crop_queue.h"

#include <algorithm>

namespace tenon {
namespace {

// What may wait. The pixels are those of about 32 frames of 1080p.
constexpr size_t kMostWaitingFrames = 256;
constexpr int64_t kMostWaitingPixels = int64_t{64} << 20;

int64_t pixels_in(const Frame& frame) { return int64_t{frame.width} * frame.height; }

}  // namespace

CropQueue::~CropQueue() {
  for (const Entry& entry : entries_) {
    for (const std::future<FrameResult>& future : entry.futures)
      if (future.valid()) future.wait();
  }
}

void CropQueue::add(Frame frame, std::vector<Detection> detections) {
  pixels_ += pixels_in(frame);
  Entry& entry = entries_.emplace_back(Entry{{std::move(frame), std::move(detections)}});
  for (size_t i = 0; second_ != nullptr && i < entry.findings.detections.size(); ++i) {
    std::optional<Frame> crop = crop_of(entry.findings.frame, entry.findings.detections[i].box);
    entry.futures.push_back(crop ? second_->submit(std::move(*crop)) : std::future<FrameResult>());
  }
  while (entries_.size() > kMostWaitingFrames || pixels_ > kMostWaitingPixels) hand_on_oldest();
  poll();
}

void CropQueue::after_these(std::function<void()> action) {
  entries_.push_back({.action = std::move(action)});
  poll();
}

void CropQueue::poll() {
  const auto is_done = [](const std::future<FrameResult>& future) {
    return !future.valid() || future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  while (!entries_.empty() && std::ranges::all_of(entries_.front().futures, is_done)) hand_on_oldest();
}

void CropQueue::finish() {
  while (!entries_.empty()) hand_on_oldest();
}

void CropQueue::hand_on_oldest() {
  Entry& oldest = entries_.front();
  for (std::future<FrameResult>& future : oldest.futures)
    oldest.findings.crops.push_back(future.valid() ? std::optional(future.get()) : std::nullopt);
  Entry entry = std::move(oldest);
  entries_.pop_front();
  pixels_ -= pixels_in(entry.findings.frame);
  entry.action ? entry.action() : receiver_(entry.findings);
}

}  // namespace tenon
