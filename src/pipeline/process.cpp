// One thread feeds the files and videos to the batcher, or several if videos are read side by side, and one more feeds
// each camera. Each frame takes a slot in a queue as it is submitted, and the caller's thread delivers the slots in
// that order.
#include "pipeline/process.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.h"
#include "base/thread.h"
#include "pipeline/pictures/host_pixels.h"
#include "pipeline/stopwatch.h"
#include "pipeline/video/video_gpus.h"

namespace tenon {
namespace {

constexpr auto kStopPeriod = std::chrono::milliseconds(20);
constexpr size_t kFewestFilesForHardware = 1000;
/// Decoded frames of videos that have not been delivered.
constexpr int64_t kMostVideoBytes = int64_t{512} << 20;
/// A camera has at most so many frames submitted and not delivered, and as many waiting behind them.
constexpr size_t kCameraDepth = 2;
constexpr int kMostParallelVideos = 1024;

struct Camera {
  std::deque<Frame> waiting;
  size_t undelivered = 0;
};

struct Slot {
  Camera* camera = nullptr;
  int64_t bytes = 0;
  bool ends_file = false;
  bool is_done = false;
  std::optional<FrameResult> result;
  std::exception_ptr error;
  bool is_fatal = false;
  std::string notice;
  std::optional<int64_t> ended_video;
};

/// Jobs may finish after the run has ended, so they keep this alive.
struct Board {
  std::mutex mutex;
  std::condition_variable changed;
};

class Run {
 public:
  Run(const PipelineParts& parts, std::vector<InputFile> inputs, const FrameReceiver& receiver,
      const ReadOptions& reading)
      : batcher_(parts.batcher),
        pool_(parts.pool),
        receiver_(receiver),
        reading_(reading),
        wants_host_pixels_(parts.options.keep_pixels && !reading.keep_frames),
        // Results that keep their pixels are large, and whoever wants those is slow.
        most_slots_(parts.options.keep_pixels
                        ? std::min(parts.options.queue_frames, parts.options.max_batch + parts.options.decode_threads)
                        : parts.options.queue_frames),
        inputs_(std::move(inputs)) {
    size_t videos = 0;
    for (size_t place = 0; place < inputs_.size(); ++place) {
      const InputKind kind = inputs_[place].kind;
      const bool is_live = kind == InputKind::kCamera || (kind == InputKind::kVideo && reading.live);
      (is_live ? live_ : files_).push_back(place);
      videos += kind == InputKind::kVideo && !is_live ? 1 : 0;
    }
    video_readers_ = std::min<size_t>(videos, reading.parallel);
    gpus_.emplace(parts.executors, reading, live_.size() + video_readers_);
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  ~Run() {
    {
      const std::scoped_lock lock(board_->mutex);
      stopping_ = true;
    }
    has_room_.notify_all();
    // The first lets go a feeder that waits for the batcher, and the second takes back what it then submits.
    batcher_.cancel(this);
    for (std::thread& feeder : feeders_) feeder.join();
    batcher_.cancel(this);
  }

  void go() {
    // Decoders get only the memory that the network leaves.
    if (!gpus_->is_empty()) batcher_.make_runners();
    const size_t file_readers = std::max<size_t>(video_readers_, 1);
    feeders_.reserve(live_.size() + file_readers);
    for (size_t reader = 0; reader < live_.size(); ++reader)
      start([this, reader, camera = &cameras_.emplace_back()] { feed_camera(reader, *camera); });
    for (size_t i = 0; i < file_readers; ++i) start([this, reader = live_.size() + i] { feed_files(reader); });
    int64_t files_done = 0;
    while (const std::shared_ptr<Slot> slot = next_slot()) {
      deliver(*slot);
      files_done += slot->ends_file ? 1 : 0;
      if (receiver_.progress) receiver_.progress(files_done, std::ssize(files_));
    }
  }

 private:
  void start(std::function<void()> feed) {
    const auto work = [this, feed = std::move(feed)] {
      std::exception_ptr error;
      try {
        feed();
      } catch (...) {
        error = std::current_exception();
      }
      const std::scoped_lock ending(board_->mutex);
      // It goes first, since the slot of a job that could not be submitted is never done.
      if (error) slots_.push_front(std::make_shared<Slot>(Slot{.is_done = true, .error = error, .is_fatal = true}));
      --feeding_;
      board_->changed.notify_all();
    };
    const std::scoped_lock lock(board_->mutex);
    feeders_.push_back(start_thread(work, "Give fewer cameras, or read fewer videos side by side"));
    ++feeding_;
  }

  void post(Slot slot) {
    const std::scoped_lock lock(board_->mutex);
    slots_.push_back(std::make_shared<Slot>(std::move(slot)));
    board_->changed.notify_all();
  }

  /// Needs the lock.
  Job add_slot(Slot empty, Frame frame) {
    const auto finish = [board = board_,
                         slot = slots_.emplace_back(std::make_shared<Slot>(std::move(empty)))](Job& job) {
      const std::scoped_lock lock(board->mutex);
      slot->is_done = true;
      slot->error = std::move(job.error);
      slot->is_fatal = job.is_batch_error;
      slot->result = std::move(job.result);
      board->changed.notify_all();
    };
    return {.result = {.frame = std::move(frame)},
            .finish = finish,
            .group = this,
            .is_one_of_few = files_.size() < kFewestFilesForHardware,
            .keeps_pixels = reading_.keep_frames};
  }

  void submit_in_turn(Frame frame) {
    const Slot slot{.bytes = frame.pitch_bytes * frame.height, .ends_file = !frame.index};
    std::unique_lock lock(board_->mutex);
    const auto can_go_on = [&] { return stopping_ || (std::ssize(slots_) < most_slots_ && bytes_ < kMostVideoBytes); };
    // The oldest slot may be in a batch that could only fill once that slot has been delivered.
    if (!can_go_on()) batcher_.flush();
    has_room_.wait(lock, can_go_on);
    if (stopping_) return;
    bytes_ += slot.bytes;
    Job job = add_slot(slot, std::move(frame));
    lock.unlock();
    batcher_.submit(std::move(job), Batcher::Admission::kWaitForRoom);
  }

  Frame frame_with_pixels(VideoPicture& picture, size_t reader) {
    if (!picture.on_gpu) {
      Frame frame;
      pool_.give_to(frame, std::exchange(picture.image, {.pixels = pool_.take()}));
      return frame;
    }
    return {.pixels = picture.on_gpu.get(),
            .width = picture.image.width,
            .height = picture.image.height,
            .pitch_bytes = int64_t{3} * picture.image.width,
            .memory = FrameMemory::kDevice,
            .device = gpus_->device_of(reader),
            .owner = std::move(picture.on_gpu)};
  }

  /// Gives the error that ended the video, if one did.
  std::exception_ptr read_video(size_t place, size_t reader, bool live, const std::function<void(Frame)>& take) {
    const InputFile& input = inputs_[place];
    try {
      VideoReader video(input, gpus_->choices_for(reader, input, live, stopping_), stopping_,
                        [this](std::string_view text) { post({.is_done = true, .notice = std::string(text)}); });
      for (VideoPicture picture;;) {
        Stopwatch watch;
        if (!video.read(picture)) return nullptr;
        const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
        PipelineStats spent = {.gpu_decoded = picture.on_gpu ? 1 : 0};
        Frame frame = frame_with_pixels(picture, reader);
        frame.source = input.name();
        frame.index = picture.index;
        frame.time_seconds = live ? now.count() : picture.time_seconds;
        frame.frame_rate = picture.frame_rate;
        frame.live = live;
        frame.look = picture.look;
        frame.input = static_cast<int64_t>(place);
        // A camera's time goes in waiting.
        if (!live) watch.lap(spent.read_seconds);
        batcher_.add(spent);
        take(std::move(frame));
      }
    } catch (const Error& error) {
      // A lack of threads or memory is no fault of this video.
      if (error.code() == ErrorCode::kOutOfMemory) throw;
      batcher_.add({.failed = 1});
      return std::current_exception();
    }
  }

  void feed_files(size_t reader) {
    // Held from taking an image to submitting it, so that images keep their order.
    std::unique_lock turn(taking_file_);
    while (next_file_ < files_.size() && !stopping_) {
      const size_t place = files_[next_file_++];
      const auto input = static_cast<int64_t>(place);
      if (inputs_[place].kind == InputKind::kImage) {
        submit_in_turn({.source = inputs_[place].path, .input = input});
        continue;
      }
      turn.unlock();
      std::exception_ptr error =
          read_video(place, reader, false, [&](Frame frame) { submit_in_turn(std::move(frame)); });
      post({.ends_file = true, .is_done = true, .error = std::move(error), .ended_video = input});
      turn.lock();
    }
    batcher_.flush();
  }

  void feed_camera(size_t reader, Camera& camera) {
    const auto take = [&](Frame frame) {
      const std::scoped_lock lock(board_->mutex);
      if (camera.waiting.size() == kCameraDepth) {
        camera.waiting.pop_front();
        batcher_.add({.dropped = 1});
      }
      camera.waiting.push_back(std::move(frame));
      admit(camera);
    };
    std::exception_ptr error = read_video(live_[reader], reader, true, take);
    // Its last frames go before the word of its end.
    std::unique_lock lock(board_->mutex);
    while (!camera.waiting.empty() && !stopping_) board_->changed.wait_for(lock, kStopPeriod);
    lock.unlock();
    post({.is_done = true, .error = std::move(error), .ended_video = static_cast<int64_t>(live_[reader])});
  }

  /// Needs the lock. Submitting this way neither waits nor finishes any job.
  void admit(Camera& camera) {
    for (; camera.undelivered < kCameraDepth && !camera.waiting.empty(); camera.waiting.pop_front()) {
      ++camera.undelivered;
      batcher_.submit(add_slot({.camera = &camera}, std::move(camera.waiting.front())), Batcher::Admission::kAtOnce);
    }
  }

  /// Null when all is delivered, or the receiver says to stop.
  std::shared_ptr<Slot> next_slot() {
    while (!receiver_.should_stop || !receiver_.should_stop()) {
      std::unique_lock lock(board_->mutex);
      const auto can_go_on = [&] { return slots_.empty() ? feeding_ == 0 : slots_.front()->is_done; };
      if (!board_->changed.wait_for(lock, kStopPeriod, can_go_on)) continue;
      if (slots_.empty()) break;
      std::shared_ptr<Slot> slot = std::move(slots_.front());
      slots_.pop_front();
      bytes_ -= slot->bytes;
      has_room_.notify_one();
      if (slot->camera != nullptr) {
        --slot->camera->undelivered;
        admit(*slot->camera);
      }
      return slot;
    }
    return nullptr;
  }

  void deliver(Slot& slot) const {
    if (slot.ended_video && receiver_.video_ended) receiver_.video_ended(*slot.ended_video);
    if (slot.error) return report(slot);
    if (!slot.notice.empty() && receiver_.notice) receiver_.notice(slot.notice);
    if (!slot.result || slot.result->status != FrameStatus::kDone) return;
    if (Frame& frame = slot.result->frame; wants_host_pixels_ && frame.memory == FrameMemory::kDevice) {
      Image image = image_of(frame, pool_.take());
      frame.memory = FrameMemory::kHost;
      pool_.give_to(frame, std::move(image));
    }
    receiver_.result(*slot.result);
  }

  void report(Slot& slot) const {
    try {
      std::rethrow_exception(std::move(slot.error));
    } catch (const Error& error) {
      if (!slot.is_fatal && receiver_.failure) return receiver_.failure(error);
      const int streams = gpus_->most_streams();
      const bool has_count = std::string_view(error.what()).find(kRanOut) != std::string_view::npos;
      if (error.code() != ErrorCode::kOutOfMemory || streams == 0 || has_count) throw;
      fail(error.code(), "{}. The GPU was decoding {} of the videos, so at most {} would fit", error.what(), streams,
           streams - 1);
    }
  }

  Batcher& batcher_;
  PixelPool& pool_;
  const FrameReceiver& receiver_;
  const ReadOptions& reading_;
  bool wants_host_pixels_;
  int most_slots_;
  std::vector<InputFile> inputs_;
  std::vector<size_t> live_, files_;  ///< Places among the inputs.
  size_t video_readers_ = 0;          ///< Of the files.
  std::optional<VideoGpus> gpus_;
  std::mutex taking_file_;
  size_t next_file_ = 0;
  std::vector<std::thread> feeders_;
  std::atomic<bool> stopping_ = false;

  std::shared_ptr<Board> board_ = std::make_shared<Board>();
  // The board's mutex guards these.
  std::condition_variable has_room_;
  std::deque<Camera> cameras_;
  std::deque<std::shared_ptr<Slot>> slots_;
  int64_t bytes_ = 0;
  int feeding_ = 0;
};

}  // namespace

void process_inputs(const PipelineParts& parts, const std::vector<std::string>& inputs, const FrameReceiver& receiver,
                    const ReadOptions& reading) {
  if (!receiver.result) fail(ErrorCode::kInvalidArgument, "the receiver has no function for results");
  if (reading.every < 1 || reading.parallel < 1 || reading.parallel > kMostParallelVideos) {
    fail(ErrorCode::kInvalidArgument, "every must be at least 1, and parallel from 1 to {}, not {} and {}",
         kMostParallelVideos, reading.every, reading.parallel);
  }
  const auto failure = [&](const Error& error) {
    parts.batcher.add({.failed = 1});
    if (!receiver.failure) throw error;
    receiver.failure(error);
  };
  Run(parts, list_inputs(inputs, failure, receiver.notice), receiver, reading).go();
}

}  // namespace tenon
