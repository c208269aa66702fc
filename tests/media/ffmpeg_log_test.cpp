#include "media/ffmpeg_log.h"

#include <gtest/gtest.h>

#include "base/format.h"

namespace tenon {
namespace {

std::string frame_line(int tick, std::string_view size) {
  return format("[Parsed_showinfo_1 @ 0x1] [info] n:   0 pts: {:6} pts_time:0 fmt:yuv420p sar:4/3 s:{} i:P \n", tick,
                size);
}

TEST(FfmpegLog, OnlyTheLastAnswerTellsTheSize) {
  for (const bool has_size : {false, true}) {
    FfmpegLog log;
    const auto say = [&](std::string_view text) { log.add(format("[http @ 0x1] [trace] {}\n", text)); };
    for (const char* text : {"http_code=302", "header='Content-Length: 0'", "header=''", "http_code=200"}) say(text);
    say(has_size ? "header='content-length: 12'" : "header='Transfer-Encoding: chunked'");
    EXPECT_EQ(log.has_size(), std::nullopt);
    say("header=''");
    EXPECT_EQ(log.has_size(), has_size);
  }
}

TEST(FfmpegLog, ATurnIsToldByItsTimeAndAnotherSizeByItsPixels) {
  FfmpegLog log;
  for (const char letter : frame_line(0, "4x2") + frame_line(9000, "2x4") + frame_line(18000, "3x3"))
    log.add({&letter, 1});
  EXPECT_EQ(log.size_of_frame(0, 8), (FfmpegLog::Size{4, 2}));
  EXPECT_EQ(log.size_of_frame(0.05, 8), (FfmpegLog::Size{4, 2}));
  EXPECT_EQ(log.size_of_frame(0.1, 8), (FfmpegLog::Size{2, 4}));
  EXPECT_EQ(log.size_of_frame(0.1, 9), (FfmpegLog::Size{3, 3}));
  EXPECT_EQ(log.size_of_frame(0.3, 10), std::nullopt);
  EXPECT_EQ(log.look().pixel_aspect, "4/3");
}

TEST(FfmpegLog, DamageIsWhatThePictureLost) {
  FfmpegLog log;
  log.add("[h264 @ 0x1] [error] no frame!\n[mp3float @ 0x2] [error] Header missing\n");
  log.add("[info]   Stream #0:1: Audio: mp3, 44100 Hz\n" + frame_line(0, "4x2"));
  log.add("[h264 @ 0x1] [error] mmco: unref short failure\n");
  EXPECT_EQ(log.damage(), "");
  log.add("[h264 @ 0x1] [error] no frame!\n");
  EXPECT_EQ(log.damage(), "no frame!");
}

}  // namespace
}  // namespace tenon
