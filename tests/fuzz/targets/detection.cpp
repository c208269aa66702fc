// A detector's saved settings, its metadata, and the files that --truth reads.
#include "harness.h"
#include "perception/detection/head.h"
#include "pipeline/detection/mean_precision.h"

namespace tenon::fuzz {
namespace {

void measure(const std::vector<TrueObject>& objects) {
  PrecisionMeter meter;
  meter.add(std::vector<Detection>{{{0, 0, 50, 50}, 0.5F, 1}}, objects);
  for (const ClassPrecision& one : meter.by_class())
    TENON_ASSERT(one.precision.overall >= 0 && one.precision.overall <= 1.001);
}

}  // namespace

void test_one(const Bytes& input) {
  const std::string text(input.text());
  accepts([&] {
    const DetectorSettings settings = load_detector(text);
    TENON_ASSERT(load_detector(save_detector(settings)) == settings);
    decode_inputs(settings);
  });
  accepts(
      [&] { recognize_head({{"y", DType::kF32, {1, 56, 20}}}, 1, {{"task", "pose"}, {"kpt_shape", text}}, {}, 1); });
  const Frame frame = {.width = 100, .height = 100, .source = "photos/a.jpg"};
  for (const bool has_keypoints : {false, true})
    accepts([&] { measure(parse_yolo_truth(text, "it", frame, 2, has_keypoints)); });
  accepts([&] {
    const std::vector<std::string> labels = {"cat", "dog"};
    measure(Truth(as_file(input), 2, labels, DetectionTask::kDetect).objects_in(frame).value());
  });
}

}  // namespace tenon::fuzz
