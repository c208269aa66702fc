#include "media/drawn_mark.h"

#include <filesystem>
#include <fstream>

#include "base/error.h"

namespace tenon {
namespace {

using namespace std::string_view_literals;

// Each gives its own length: the comment from after its marker, and the box from its start.
constexpr std::string_view kJpegEnding = "\xFF\xFE\0\020Drawn by Tenon\xFF\xD9"sv;
constexpr std::string_view kMp4Ending = "\0\0\0\026freeDrawn by Tenon"sv;
/// An empty private chunk, whose name tells editors not to copy it, and the last chunk.
constexpr std::string_view kPngEnding = "\0\0\0\0tnON\x61\xD5\x31\xA0\0\0\0\0IEND\xAE\x42\x60\x82"sv;
static_assert(kJpegEnding[3] == kJpegEnding.size() - 4 && kMp4Ending[3] == kMp4Ending.size());

}  // namespace

std::string_view drawn_jpeg_ending() { return kJpegEnding; }
std::string_view drawn_png_ending() { return kPngEnding; }

void mark_mp4_as_drawn(const std::string& path) {
  std::ofstream file(path, std::ios::binary | std::ios::app);
  if (!(file << kMp4Ending).flush()) fail(ErrorCode::kIo, "cannot write {}. Check the free space.", quote(path));
}

bool is_drawn_by_tenon(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(std::filesystem::symlink_status(path, ignored))) return false;
  std::string ending(kPngEnding.size(), ' ');
  std::ifstream(path, std::ios::binary)
      .seekg(-std::ssize(ending), std::ios::end)
      .read(ending.data(), std::ssize(ending));
  return ending.ends_with(kJpegEnding) || ending.ends_with(kMp4Ending) || ending == kPngEnding;
}

}  // namespace tenon
