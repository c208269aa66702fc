// The stream of frames that FFmpeg sends.
#include <algorithm>

#include "harness.h"
#include "media/nut.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  std::span<const std::byte> unread = input.span();
  const auto source = [&](std::span<std::byte> bytes) {
    const size_t length = std::min(bytes.size(), unread.size());
    std::copy_n(unread.begin(), length, bytes.begin());
    unread = unread.subspan(length);
    return length;
  };
  NutReader reader(source, "video");
  accepts([&] {
    for (Image image; reader.read(image);) TENON_ASSERT(image.pixels.size() == size_t{3} * image.width * image.height);
  });
}

}  // namespace tenon::fuzz
