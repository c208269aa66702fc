// Also built under ThreadSanitizer.
#include <gmock/gmock.h>
#include <malloc.h>

#include <thread>

#include "base/file.h"
#include "media/video_writer.h"
#include "pipeline/fake_model.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

#ifdef __SANITIZE_THREAD__
// An exception's references are counted inside libstdc++, where the sanitizer cannot see them, so it takes the freeing
// of any exception that passed through a future for a race.
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "race:std::__exception_ptr::exception_ptr::_M_release";
}
#endif

namespace tenon::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

int level_of(const FrameResult& result) { return static_cast<int>(to_doubles(result.outputs.at("z")).at(0)) - 1000; }

class Threads : public ::testing::Test {
 protected:
  Pipeline start() { return make_pipeline({model}, options); }

  std::string save(const std::string& name, std::string_view content) {
    AtomicFile file(folder / name);
    file.write(content);
    file.commit(false);
    return folder / name;
  }

  std::shared_ptr<FakeModel> model = std::make_shared<FakeModel>();
  PipelineOptions options = fake_options();
  TemporaryFolder folder;
};

TEST_F(Threads, EveryCallerGetsItsOwnResults) {
  options.queue_frames = 11;
  Pipeline pipeline = make_pipeline({model, std::make_shared<FakeModel>(), std::make_shared<FakeModel>()}, options);
  const std::string path = save("a.bmp", grey_bitmap(77, 5));
  const auto call = [&](int first) {
    std::vector<std::future<FrameResult>> futures;
    for (int level = first; level < first + 50; ++level) {
      futures.push_back(level % 5 == 0 ? pipeline.submit_file(path) : pipeline.submit(grey_frame(level)));
      EXPECT_EQ(level_of(pipeline.run(grey_frame(level + 1))), level + 1);
    }
    for (int i = 0; i < 50; ++i) EXPECT_EQ(level_of(futures[i].get()), i % 5 == 0 ? 77 : first + i);
  };
  std::array<std::jthread, 4> callers;
  for (int i = 0; i < 4; ++i) callers[i] = std::jthread(call, 50 * i);
  callers = {};
  EXPECT_EQ(pipeline.stats().frames, 400);
}

TEST_F(Threads, ABatchGoesWhenFullOrWhenItsTimeIsUp) {
  options.max_delay = 1h;
  Pipeline patient = start();
  std::vector<std::future<FrameResult>> futures;
  for (int i = 0; i <= kFakeBatch; ++i) futures.push_back(patient.submit(grey_frame(i)));
  EXPECT_THAT(model->batches(1), ElementsAre(kFakeBatch));
  EXPECT_EQ(futures.back().wait_for(30ms), std::future_status::timeout);

  options.max_delay = 20ms;
  const auto before = std::chrono::steady_clock::now();
  EXPECT_EQ(level_of(start().submit(grey_frame(3)).get()), 3);
  EXPECT_GE(std::chrono::steady_clock::now() - before, 20ms);
}

TEST_F(Threads, AFullQueueWaitsAndCancellingEmptiesIt) {
  options.max_batch = 1;
  options.queue_frames = 3;
  model->hold(true);
  Pipeline pipeline = start();
  std::array futures = {pipeline.submit(grey_frame(1)), pipeline.submit(grey_frame(2)), pipeline.submit(grey_frame(3))};
  model->batches(1);
  auto fourth = std::async(std::launch::async, [&] { return pipeline.submit(grey_frame(4)); });
  EXPECT_EQ(fourth.wait_for(30ms), std::future_status::timeout);
  pipeline.cancel();
  EXPECT_EQ(futures[1].get().status, FrameStatus::kCancelled);
  EXPECT_EQ(futures[2].get().status, FrameStatus::kCancelled);
  model->hold(false);
  EXPECT_EQ(level_of(futures[0].get()), 1);
  EXPECT_EQ(level_of(fourth.get().get()), 4);
}

TEST_F(Threads, DestroyingEndsEveryFuture) {
  options.max_delay = 1h;
  const std::string path = save("a.bmp", grey_bitmap(1, 60'000));
  std::vector<std::future<FrameResult>> futures;
  {
    Pipeline pipeline = start();
    for (int i = 1; i < kFakeBatch; ++i) futures.push_back(pipeline.submit_file(path));
  }
  for (auto& future : futures) EXPECT_EQ(future.get().status, FrameStatus::kCancelled);
}

TEST_F(Threads, EachLiveSourceLosesItsOldestFrames) {
  options.queue_frames = 1;
  model->hold(true);
  Pipeline pipeline = start();
  const auto submit = [&](const char* source, int level) {
    Frame frame = grey_frame(level);
    frame.source = source;
    frame.live = true;
    return pipeline.submit(frame);
  };
  std::vector<std::future<FrameResult>> futures;
  futures.push_back(submit("door", 0));
  model->batches(1);
  for (int level = 1; level <= 5; ++level) futures.push_back(submit(level == 1 ? "yard" : "door", level));
  model->hold(false);
  std::vector<int> levels;
  for (auto& future : futures) {
    const FrameResult result = future.get();
    levels.push_back(result.status == FrameStatus::kDropped ? -1 : level_of(result));
  }
  EXPECT_THAT(levels, ElementsAre(0, 1, -1, -1, 4, 5));
  EXPECT_EQ(pipeline.stats().dropped, 2);
}

TEST_F(Threads, ErrorsReachTheirCallerAndTheRestGoOn) {
  Pipeline pipeline = start();
  Frame narrow = grey_frame(1), elsewhere = grey_frame(1), wild = grey_frame(1);
  narrow.pitch_bytes = 1;
  elsewhere.memory = FrameMemory::kDevice;
  wild.warp = Affine{{NAN}};
  for (const Frame& frame : {Frame(), narrow, elsewhere, wild}) {
    error_of(ErrorCode::kInvalidArgument, [&] { pipeline.submit(frame).get(); });
    error_of(ErrorCode::kInvalidArgument, [&] { pipeline.run(frame); });
  }
  error_of(ErrorCode::kIo, [&] { pipeline.submit_file(folder / "missing").get(); });
  error_of(ErrorCode::kDevice, [&] { pipeline.submit(grey_frame(FakeModel::kPoison)).get(); });
  EXPECT_EQ(level_of(pipeline.submit(grey_frame(9)).get()), 9);
  EXPECT_EQ(pipeline.stats().failed, 6);
  options.decode_inputs.clear();
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { start(); }), HasSubstr("'offset'"));
}

TEST_F(Threads, CallersBringTheirOwnStages) {
  options.raw_outputs = true;
  options.preprocess = [](std::span<const Frame> frames, const BatchTensor& input, std::span<Affine> maps,
                          StreamHandle) {
    for (size_t i = 0; i < frames.size(); ++i) {
      static_cast<float*>(input.data)[i] = 2.0F * static_cast<float>(frames[i].pixels[0]);
      maps[i].m[2] = 7;
    }
  };
  const FrameResult raw = start().submit(grey_frame(21)).get();
  EXPECT_THAT(to_doubles(raw.outputs.at("y")), ElementsAre(42));
  EXPECT_THAT(raw.to_source(1, 1), ElementsAre(8, 1));
  EXPECT_EQ(raw.frame.pixels, nullptr);

  options.keep_pixels = true;
  options.decode = [](std::span<const BatchTensor> outputs, std::span<FrameResult> results, StreamHandle) {
    results[0].outputs["mine"] = Tensor(DType::kU8, {static_cast<int64_t>(*static_cast<float*>(outputs[0].data))});
  };
  const FrameResult own = start().submit(grey_frame(21)).get();
  EXPECT_EQ(own.outputs.at("mine").count(), 42);
  EXPECT_EQ(own.frame.pixels[3], 21);
}

TEST_F(Threads, FilesComeInOrderWithTheirFailuresBetween) {
  options.max_delay = 1h;
  options.queue_frames = kFakeBatch - 1;
  std::vector<int> expected;
  for (int i = 0; i < 100; ++i) {
    save(format("{:03}.bmp", i), i % 7 == 3 ? "BM" : grey_bitmap(i, i % 4 == 0 ? 20'000 : 1));
    expected.push_back(i % 7 == 3 ? -1 : i);
  }
  std::vector<int> levels;
  int64_t left = -1;
  start().process({folder / ""}, {.result = [&](FrameResult& result) { levels.push_back(level_of(result)); },
                                  .failure = [&](const Error&) { levels.push_back(-1); },
                                  .progress = [&](int64_t done, int64_t total) { left = total - done; }});
  EXPECT_EQ(levels, expected);
  EXPECT_EQ(left, 0);
}

TEST_F(Threads, ARunEndsOnAStopAThrowOrAFailedBatch) {
  Pipeline pipeline = start();
  const std::vector<std::string> inputs(1000, save("a.bmp", grey_bitmap(1, 1)));
  int count = 0;
  pipeline.process(inputs, {.result = [&](FrameResult&) { ++count; }, .should_stop = [&] { return count == 5; }});
  EXPECT_EQ(count, 5);
  EXPECT_THROW(pipeline.process(inputs, {.result = [](FrameResult&) { throw std::range_error(""); }}),
               std::range_error);
  EXPECT_LT(pipeline.stats().frames, 200);
  error_of(ErrorCode::kDevice, [&] {
    pipeline.process({save("b.bmp", grey_bitmap(FakeModel::kPoison, 1))},
                     {.result = [](FrameResult&) {}, .failure = [](const Error&) {}});
  });
}

TEST_F(Threads, CamerasOutrunASlowReceiver) {
  constexpr int kFrames = 60;
  for (const char* name : {"a.mkv", "b.mkv"}) {
    std::optional<VideoWriter> writer;
    try {
      writer.emplace(folder / name, 17, 16, 200);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    for (int i = 0; i < kFrames; ++i)
      writer->write({17, 16, std::vector<uint8_t>(size_t{3} * 17 * 16, 4 * i)}, i / 200.0);
    writer->finish(writer->path(), true);
  }
  Pipeline pipeline = start();
  std::map<std::string, int64_t> last;
  const auto take = [&](FrameResult& result) {
    const int64_t index = result.frame.index.value();
    EXPECT_GT(index, std::exchange(last.try_emplace(result.frame.source, -1).first->second, index));
    EXPECT_NEAR(level_of(result), 4 * index, 8);
    EXPECT_EQ(result.frame.frame_rate, 200);
    std::this_thread::sleep_for(30ms);
  };
  pipeline.process({folder / "a.mkv", folder / "b.mkv"}, {.result = take}, /*play_live=*/true);
  EXPECT_THAT(last, ElementsAre(std::pair(folder / "a.mkv", kFrames - 1), std::pair(folder / "b.mkv", kFrames - 1)));
  EXPECT_GT(pipeline.stats().dropped, 0);
  EXPECT_EQ(pipeline.stats().frames + pipeline.stats().dropped, 2 * kFrames);
}

#ifndef __SANITIZE_THREAD__
TEST_F(Threads, MemoryIsTheSameAfterAHundredThousandImages) {
  std::vector<std::string> inputs;
  inputs.reserve(100'000);
  for (int i = 0; i < 10; ++i) inputs.push_back(save(format("{}.bmp", i), grey_bitmap(i, 1 + 3 * i)));
  while (inputs.size() < 100'000) inputs.push_back(inputs[inputs.size() - 10]);
  std::vector<size_t> used;
  int count = 0;
  const auto take = [&](FrameResult&) {
    ++count;
    if (count == 1000 || count == 100'000) used.push_back(mallinfo2().uordblks);
  };
  start().process(inputs, {.result = take});
  // The queue may be full at one time and empty at the other. A leak of three bytes an image is more than that.
  EXPECT_LT(used.at(1), used.at(0) + (256 << 10));
}
#endif

}  // namespace
}  // namespace tenon::testing
