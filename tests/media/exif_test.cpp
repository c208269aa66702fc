#include <gtest/gtest.h>

#include "media/image_formats.h"

namespace tenon::testing {
namespace {

using namespace std::string_literals;

TEST(Exif, AnOffsetPastTheEndMeansUpright) {
  const std::string turned = "II*\0\x08\0\0\0\1\0\x12\x01\3\0\1\0\0\0\6\0\0\0"s;
  EXPECT_EQ(exif_orientation(turned), 6);
  for (size_t length = 0; length < 20; ++length) EXPECT_EQ(exif_orientation(turned.substr(0, length)), 1);
  EXPECT_EQ(exif_orientation("II*\0\xFF\xFF\xFF\xFF"s), 1);
}

}  // namespace
}  // namespace tenon::testing
