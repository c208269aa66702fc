#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "pipeline/tracking/assignment.h"
#include "tenon/detect.h"

namespace tenon {
namespace {

TEST(Assignment, IsTheBestOfAllPairings) {
  constexpr int kMostSide = 5;
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int rows = static_cast<int>(random() % (kMostSide + 1)),
              columns = static_cast<int>(random() % (kMostSide + 1));
    std::vector<float> gains(static_cast<size_t>(rows) * columns);
    for (float& gain : gains) gain = random() % 3 == 0 ? 0 : static_cast<float>(random() % 9);
    const auto total_of = [&](const std::vector<int>& chosen) {
      float total = 0;
      for (int row = 0; row < rows; ++row)
        total += chosen[row] >= 0 && chosen[row] < columns ? gains[row * columns + chosen[row]] : 0;
      return total;
    };
    std::vector<int> pairing(kMostSide);
    std::iota(pairing.begin(), pairing.end(), 0);
    float best = 0;
    do {
      best = std::max(best, total_of(pairing));
    } while (std::ranges::next_permutation(pairing).found);
    const std::vector<int> chosen = best_assignment(gains, rows, columns);
    ASSERT_EQ(total_of(chosen), best) << trial;
    for (int column = 0; column < columns; ++column) ASSERT_LE(std::ranges::count(chosen, column), 1);
  }
}

Detection walker_at(int left, float score = 0.9F) {
  return {{static_cast<float>(left), 0, static_cast<float>(left + 40), 100}, score};
}

std::optional<int64_t> track_after(Tracker& tracker, Detection found, double frames = 1) {
  tracker.update({&found, 1}, frames);
  return found.track;
}

TEST(Tracking, ObjectsThatPassEachOtherKeepTheirTracks) {
  Tracker tracker;
  for (int frame = 0; frame < 40; ++frame) {
    std::vector detections = {walker_at(5 * frame), walker_at(202 - 5 * frame)};
    tracker.update(detections);
    ASSERT_EQ(detections[0].track, 1);
    ASSERT_EQ(detections[1].track, 2);
  }
}

TEST(Tracking, AWeakDetectionContinuesATrackAndStartsNone) {
  Tracker tracker({.patience_frames = 2});
  EXPECT_EQ(track_after(tracker, walker_at(0, 0.15F)), std::nullopt);
  for (int frame = 0; frame < 20; ++frame)
    ASSERT_EQ(track_after(tracker, walker_at(3 * frame, frame < 3 ? 0.9F : 0.15F)), 1);
}

TEST(Tracking, AHiddenObjectIsExpectedFurtherOnUntilPatienceEnds) {
  Tracker tracker({.patience_frames = 30});
  for (int frame = 0; frame < 10; ++frame) track_after(tracker, walker_at(6 * frame));
  for (int frame = 10; frame < 30; ++frame) tracker.update({});
  EXPECT_EQ(track_after(tracker, walker_at(6 * 30)), 1);
  EXPECT_EQ(track_after(tracker, walker_at(6 * 61), 31), 1);
  EXPECT_EQ(track_after(tracker, walker_at(6 * 93), 32), 2);
}

TEST(Crops, ShareTheFramesPlanes) {
  const std::vector<uint8_t> bytes(size_t{16} * 12);
  const Frame frame = {.pixels = bytes.data(),
                       .width = 10,
                       .height = 8,
                       .pitch_bytes = 16,
                       .format = PixelFormat::kNv12Bt601,
                       .live = true};
  const Frame crop = crop_of(frame, {3.2F, 2.6F, 99, 7}).value();
  EXPECT_EQ(crop.pixels, &bytes[2 * 16 + 2]);
  EXPECT_EQ(crop.chroma, &bytes[9 * 16 + 2]);
  EXPECT_EQ(std::tuple(crop.width, crop.height, crop.pitch_bytes, crop.live), std::tuple(8, 5, int64_t{16}, false));
  EXPECT_FALSE(crop_of(frame, {10, 0, 20, 5}));
  EXPECT_FALSE(crop_of(frame, {0, 0, std::nanf(""), 5}));
}

}  // namespace
}  // namespace tenon
