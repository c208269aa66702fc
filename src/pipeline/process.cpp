// One thread feeds the files and videos to the batcher, and one more feeds each camera. Each frame takes a slot in a
// queue as it is submitted, and the caller's thread delivers the slots in that order.
#include "pipeline/process.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/thread.h"
#include "media/video_reader.h"
#include "pipeline/stopwatch.h"

namespace tenon {
namespace {

constexpr auto kStopPeriod = std::chrono::milliseconds(20);
constexpr size_t kFewestFilesForHardware = 1000;
/// Decoded frames of videos that have not been delivered.
constexpr int64_t kMostVideoBytes = int64_t{512} << 20;
/// A camera has at most so many frames submitted and not delivered, and as many waiting behind them.
constexpr size_t kCameraDepth = 2;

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
};

/// Jobs may finish after the run has ended, so they keep this alive.
struct Board {
  std::mutex mutex;
  std::condition_variable changed;
};

class Run {
 public:
  Run(Batcher& batcher, PixelPool& pool, const PipelineOptions& options, const FrameReceiver& receiver)
      : batcher_(batcher),
        pool_(pool),
        receiver_(receiver),
        // Results that keep their pixels are large, and whoever wants those is slow.
        most_slots_(options.keep_pixels ? std::min(options.queue_frames, options.max_batch + options.decode_threads)
                                        : options.queue_frames) {}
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

  void go(const std::vector<InputFile>& inputs, bool play_live) {
    const auto is_live = [&](const InputFile& input) {
      return input.kind == InputKind::kCamera || (input.kind == InputKind::kVideo && play_live);
    };
    // Every feeder reads the list of files, so it is complete before the first starts.
    std::ranges::remove_copy_if(inputs, std::back_inserter(files_), is_live);
    feeders_.reserve(inputs.size() - files_.size() + 1);
    for (const InputFile& input : inputs)
      if (is_live(input)) start([this, input, camera = &cameras_.emplace_back()] { feed_camera(input, *camera); });
    start([this] { feed_files(); });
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
    feeders_.push_back(start_thread(work, "Give fewer cameras"));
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
            .is_one_of_few = files_.size() < kFewestFilesForHardware};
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

  /// Gives the error that ended the video, if one did.
  std::exception_ptr read_video(const InputFile& input, bool live, const std::function<void(Frame)>& take) {
    try {
      VideoReader reader(input, live, stopping_,
                         [this](std::string_view text) { post({.is_done = true, .notice = std::string(text)}); });
      for (int64_t index = 0;; ++index) {
        PipelineStats spent;
        Stopwatch watch;
        VideoPicture picture = {.image = {.pixels = pool_.take()}};
        if (!reader.read(picture)) return nullptr;
        const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
        Frame frame{.source = input.name(),
                    .index = index,
                    .time_seconds = live ? now.count() : picture.time_seconds,
                    .frame_rate = picture.frame_rate,
                    .live = live,
                    .look = std::move(picture.look)};
        pool_.give_to(frame, std::move(picture.image));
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

  void feed_files() {
    for (const InputFile& input : files_) {
      if (stopping_) return;
      if (input.kind == InputKind::kImage) {
        submit_in_turn({.source = input.path});
        continue;
      }
      post({.ends_file = true, .is_done = true, .error = read_video(input, false, [&](Frame frame) {
                                                  submit_in_turn(std::move(frame));
                                                })});
    }
    batcher_.flush();
  }

  void feed_camera(const InputFile& input, Camera& camera) {
    const auto take = [&](Frame frame) {
      const std::scoped_lock lock(board_->mutex);
      if (camera.waiting.size() == kCameraDepth) {
        camera.waiting.pop_front();
        batcher_.add({.dropped = 1});
      }
      camera.waiting.push_back(std::move(frame));
      admit(camera);
    };
    if (std::exception_ptr error = read_video(input, true, take)) post({.is_done = true, .error = std::move(error)});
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
    if (!slot.error) {
      if (!slot.notice.empty() && receiver_.notice) receiver_.notice(slot.notice);
      if (slot.result && slot.result->status == FrameStatus::kDone) receiver_.result(*slot.result);
      return;
    }
    try {
      std::rethrow_exception(std::move(slot.error));
    } catch (const Error& error) {
      if (slot.is_fatal || !receiver_.failure) throw;
      receiver_.failure(error);
    }
  }

  Batcher& batcher_;
  PixelPool& pool_;
  const FrameReceiver& receiver_;
  int most_slots_;
  std::vector<InputFile> files_;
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

void process_inputs(Batcher& batcher, PixelPool& pool, const PipelineOptions& options,
                    const std::vector<std::string>& inputs, const FrameReceiver& receiver, bool play_live) {
  if (!receiver.result) fail(ErrorCode::kInvalidArgument, "the receiver has no function for results");
  const auto failure = [&](const Error& error) {
    batcher.add({.failed = 1});
    if (!receiver.failure) throw error;
    receiver.failure(error);
  };
  Run(batcher, pool, options, receiver).go(list_inputs(inputs, failure, receiver.notice), play_live);
}

}  // namespace tenon
