// A model of three programs that computes next to nothing, for tests of the pipeline around it.
#pragma once

#include <condition_variable>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/tensor.h"
#include "engine/plan.h"
#include "pipeline/image_batch.h"
#include "pipeline/pipeline.h"

namespace tenon::testing {

constexpr int kFakeBatch = 8;

/// For an input of one grey pixel.
inline std::vector<Program> fake_programs() {
  const Symbol symbol{0, "batch", 1, 2, kFakeBatch};
  const Port frames{kFramesInput, DType::kI64, {Dim(symbol), resample::kDescriptorWords}};
  const Port x{"x", DType::kF32, {Dim(symbol), 1, 1, 1}};
  const Port y{"y", DType::kF32, {Dim(symbol), 1}};
  const Port z{"z", DType::kF32, {Dim(symbol), 1}};
  return {{std::string(kNetworkProgram), {{symbol}, {x}, {y}}},
          {std::string(kPreprocessProgram), {{symbol}, {frames}, {x}}},
          {std::string(kDecodeProgram), {{symbol}, {y, {"offset", DType::kF32, {1}}}, {z}}}};
}

inline Settings fake_settings() {
  const Preprocessing preprocessing{.resize = {{1, 1}},
                                    .crop = {1, 1},
                                    .channel_order = ChannelOrder::kGray,
                                    .mean = {0},
                                    .deviation = {1},
                                    .antialias = false};
  return {{std::string(kPreprocessingTopic), save_preprocessing(preprocessing)}};
}

inline PipelineOptions fake_options() {
  return {.max_batch = kFakeBatch,
          .decode_threads = 4,
          .decode_inputs = {{"offset", tensor_from_doubles(DType::kF32, {1}, std::array{1000.0})}}};
}

/// Gives a frame's first byte plus the offset. The network can be held, and fails on kPoison.
class FakeModel final : public Executor {
 public:
  static constexpr uint8_t kPoison = 255;

  const Signature* find_program(std::string_view name) const override {
    for (const Program& program : programs_) {
      if (program.name == name) return &program.signature;
    }
    return nullptr;
  }
  const Settings& settings() const override { return settings_; }

  TensorMap run_program(std::string_view name, const TensorMap& inputs) override {
    if (name == kPreprocessProgram) return {{"x", first_bytes(inputs.at(kFramesInput))}};
    std::vector<double> values = to_doubles(inputs.at(name == kDecodeProgram ? "y" : "x"));
    if (name == kNetworkProgram) pass_gate(std::ssize(values));
    for (double& value : values) {
      if (value == kPoison) fail(ErrorCode::kDevice, "poisoned");
      if (name == kDecodeProgram) value += to_doubles(inputs.at("offset"))[0];
    }
    return {{name == kDecodeProgram ? "z" : "y", tensor_from_doubles(DType::kF32, {std::ssize(values), 1}, values)}};
  }

  void hold(bool held) {
    const std::scoped_lock lock(mutex_);
    held_ = held;
    changed_.notify_all();
  }

  /// The sizes of the batches that have reached the network, once there are `count`.
  std::vector<int64_t> batches(size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return batches_.size() >= count; });
    return batches_;
  }

 private:
  static Tensor first_bytes(const Tensor& frames) {
    Tensor x(DType::kF32, {frames.shape()[0], 1, 1, 1});
    for (int64_t i = 0; i < x.count(); ++i) {
      resample::FrameDescriptor frame{};
      std::memcpy(&frame, frames.data() + i * sizeof frame, sizeof frame);
      x.elements<float>()[i] = *reinterpret_cast<const uint8_t*>(frame.pixels);
    }
    return x;
  }

  void pass_gate(int64_t batch) {
    constexpr size_t kMostRemembered = 100;
    std::unique_lock lock(mutex_);
    if (batches_.size() < kMostRemembered) batches_.push_back(batch);
    changed_.notify_all();
    changed_.wait(lock, [&] { return !held_; });
  }

  std::vector<Program> programs_ = fake_programs();
  Settings settings_ = fake_settings();
  std::mutex mutex_;
  std::condition_variable changed_;
  bool held_ = false;
  std::vector<int64_t> batches_;
};

inline Frame grey_frame(int level, int side = 2) {
  const auto pixels = std::make_shared<std::vector<uint8_t>>(side * side, level);
  return {.pixels = pixels->data(), .width = side, .height = side, .format = PixelFormat::kGray, .owner = pixels};
}

/// A BMP file of one row.
inline std::string grey_bitmap(int level, int width) {
  std::string file("BM\0\0\0\0\0\0\0\0\x1A\0\0\0\x0C\0\0\0..\1\0\1\0\x18\0", 26);
  file[18] = static_cast<char>(width);
  file[19] = static_cast<char>(width >> 8);
  return file + std::string(size_t{3} * width, static_cast<char>(level));
}

}  // namespace tenon::testing
