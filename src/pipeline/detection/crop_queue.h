#pragma once

#include <deque>

#include "tenon/detect.h"

namespace tenon {

/// A frame with all that was found in it.
struct Findings {
  Frame frame;
  std::vector<Detection> detections;
  /// With a second model, one for each detection. Nothing for a box with no pixel in the frame.
  std::vector<std::optional<FrameResult>> crops;
};

/// Runs each detection's crop through a second pipeline, and hands frames on in their order once their crops are done.
/// It does not wait for a frame before it takes the next, so that the crops of several fill one batch.
class CropQueue {
 public:
  using Receiver = std::function<void(Findings&)>;

  /// `second` must outlive it. Where that is null, frames pass straight through.
  CropQueue(Pipeline* second, Receiver receiver) : second_(second), receiver_(std::move(receiver)) {}
  CropQueue(const CropQueue&) = delete;
  CropQueue& operator=(const CropQueue&) = delete;
  /// Waits until nothing reads the frames.
  ~CropQueue();

  /// The frame must have its pixels, if there is a second pipeline.
  void add(Frame frame, std::vector<Detection> detections);
  /// Calls `action` once all that is in the queue now has been handed on.
  void after_these(std::function<void()> action);
  /// Hands on what is done.
  void poll();
  /// Waits for the rest.
  void finish();

 private:
  struct Entry {
    Findings findings;
    std::vector<std::future<FrameResult>> futures;  ///< Not valid for an empty box.
    std::function<void()> action;                   ///< In place of a frame.
  };

  void hand_on_oldest();

  Pipeline* second_;
  Receiver receiver_;
  std::deque<Entry> entries_;
  int64_t pixels_ = 0;
};

}  // namespace tenon
