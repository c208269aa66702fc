#include "base/address.h"

#include <random>

#include "base/format.h"
#include "base/open_file.h"
#include "media/inputs.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

using ::testing::Not;

TEST(Address, OnlyWhatPicksThePictureIsShown) {
  const std::pair<std::string, std::string> cases[] = {
      {"rtsp://admin:pw@10.0.0.1:554/a/b", "rtsp://10.0.0.1:554/a/b"},
      {"rtsp://admin:p@s/s#w:o?r d@door.local/a", "rtsp://door.local/a"},
      {"rtsp://admin:123/456@10.0.0.1/a", "rtsp://10.0.0.1/a"},
      {"rtsp://admin:p@ss/word@[::1]:554", "rtsp://[::1]:554"},
      {"http://cam/video.cgi?user=me@example.com&pwd=a&b#c&channel=2", "http://cam/video.cgi?channel=2"},
      {"http://cam:80/video?loginpas=a@b", "http://cam:80/video"},
      {"rtsp://cam:554/user=admin&password=pw&channel=1&stream=0.sdp", "rtsp://cam:554/channel=1"},
      {"http://cam/v?profile=main&pwd=a&id=X&size=4815", "http://cam/v?profile=main"},
      {"rtsp://cam/channel=1_password=pw", "rtsp://cam/"},
      {"srt://cam:9000?passphrase=pw", "srt://cam:9000"},
      {"http://127.0.0.1:8000/clip@2x.mp4", "http://127.0.0.1:8000/clip@2x.mp4"},
      {"udp://@:1234", "udp://:1234"},
      {"rtps://admin:pw@cam/a", "rtps://cam/a"},
      {"rtsp:/admin:pw@cam/a", "rtsp:/cam/a"},
      {"rtsp//admin:pw@cam/a", "rtsp//cam/a"},
      {"admin:pw@cam/a", "cam/a"},
      {"10.0.0.1/video?pwd=pw", "10.0.0.1/video"},
      {"# rtsp://admin:pw@cam/a", "# rtsp://cam/a"},
      {"rtsp://cam/a admin pw", "rtsp://cam/a"},
      {"rtsp://admin:pw10.0.0.1/a", "rtsp://***"},
      {"http://cam/user/me/password/pw", "http://cam/user/me/"},
      {"http://cam/a/admin:p/w", "http://cam/a/"},
      {"http://cam/v%3Fuser%3Dme%26pwd%3Dpw%26channel%3D2", "http://cam/v?channel=2"},
      {"rtsp://cam/a,admin,pw", "rtsp://cam/a"},
      {"rtsp://me:pw@10.0.0.1/a,rtsp://me:pw@10.0.0.2/a", "rtsp://10.0.0.1/a"},
      {"cam:9?pwd=pw", "cam:9"},
      {"//cam/v?pwd=pw", "//cam/v"},
      {"rtsp:admin:pw%40cam/a", "***"},
      {"rtsp：//admin：pw@cam/a", "cam/a"},
      {"rtsp://admin：pw＠cam/a", "rtsp://***"},
      {"rtsp://admin:48151/cam/a", "rtsp://***"},
      {"rtsp://me:48151/10.0.0.1/a", "rtsp://***"},
      {"http://cam/pass_01.mp4", "http://cam/pass_01.mp4"},
      {"/data/passes/split=train/a.jpg", "/data/passes/split=train/a.jpg"},
      {"photos/split=train/a@2x.jpg", "photos/split=train/a@2x.jpg"}};
  for (const auto& [typed, shown] : cases) EXPECT_EQ(without_secrets(typed), shown) << typed;
}

TEST(Address, WhatIsQuotedLosesItsSecretsAndNothingElse) {
  EXPECT_EQ(quote("x=rtsp://admin:pw@cam/a?pwd=pw"), "'x=rtsp://cam/a'");
  EXPECT_EQ(quote("/here/RTSP:/admin:pw@cam/a"), "'/here/RTSP:/cam/a'");
  for (const std::string kept : {"http://cam/a?channel=2#2", "rtsp://***", "onnx::Conv:0@1", "C:/data/a@2x.jpg"})
    EXPECT_EQ(quote(kept), "'" + kept + "'");
  EXPECT_THAT(error_of(ErrorCode::kIo, [] { read_file("admin:QQ@cam/a", "model"); }), Not(HasSubstr("Q")));
}

TEST(Address, NoPieceOfAnyPasswordIsShown) {
  const std::string pieces[] = {"QQ", "77", "Q.Q", "@", "/", "#", ":", "?", "%", " ", "'", "[", "\\", "=", "&"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string password;
    for (int i = 0; i < 5; ++i) password += pieces[random() % std::size(pieces)];
    for (const std::string& typed : {"rtsp://admin:" + password + "@10.0.0.1/a",
                                     "rstp://admin:" + password + "@10.0.0.1", "http://10.0.0.1/a?pwd=" + password}) {
      EXPECT_EQ(without_secrets(typed).find_first_of("Q7"), std::string::npos) << typed;
    }
  }
}

TEST(Address, FfmpegGetsItEscaped) {
  EXPECT_EQ(parse_address("RTSP://admin:a/b#c?d@e%21@10.0.0.1/x").url, "rtsp://admin:a%2Fb%23c%3Fd@e%21@10.0.0.1/x");
  EXPECT_EQ(parse_address("http://cam/x?pwd=a#b c").url, "http://cam/x?pwd=a%23b%20c");
  EXPECT_FALSE(parse_address("rtsp://cam").prefers_udp);
  EXPECT_TRUE(parse_address("rtsp+udp://cam").prefers_udp);
  EXPECT_EQ(parse_address("rtsp+udp://cam").url, "rtsp://cam");
}

TEST(Address, AnUnclearOneIsRefusedUnseen) {
  for (const char* typed : {"rtsp://admin:QQ@Q.Q/QQ@cam.local/a", "rtsp://admin:QQ/a", "rtsp://cam/a\nfile 'QQ'"})
    EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { parse_address(typed); }),
                AllOf(HasSubstr("%40"), Not(HasSubstr("Q"))));
}

TEST(Address, MessagesLoseEveryAddressAndPiece) {
  EXPECT_EQ(scrubbed("Opening 'http://cdn/1.ts?token=x' failed; host Secret; cam", "http://me:Top/Secret@cam/a"),
            "Opening 'http://cdn/1.ts failed; host ***; cam");
}

TEST(Address, CamerasThatLookAlikeAreToldApart) {
  const std::vector<std::string> names = {"http://cam/a?token=1", "http://cam/a?token=2"};
  const std::vector<InputFile> inputs = list_inputs(names, [](const Error& error) { FAIL() << error.what(); });
  EXPECT_EQ(inputs.at(0).name(), "http://cam/a");
  EXPECT_EQ(inputs.at(1).name(), "http://cam/a#2");
  EXPECT_EQ(inputs.at(1).path, names[1]);
}

}  // namespace
}  // namespace tenon::testing
