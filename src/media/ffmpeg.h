#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "media/ffmpeg_log.h"
#include "platform/process.h"

namespace tenon {

/// A running FFmpeg program: TENON_FFMPEG, or else `ffmpeg` on the PATH. Ctrl-C reaches only us, and it is killed if it
/// still runs when this is destroyed.
class Ffmpeg {
 public:
  enum class Role : uint8_t { kDecoder, kEncoder };

  /// We write its "pipe:0" and read its "pipe:1". Throws kUnsupported if it is not installed; `purpose` starts that
  /// message, as in "reading the video 'a.mp4'".
  Ffmpeg(const std::vector<std::string>& arguments, Role role, std::string_view purpose);

  /// The major number of its release, such as 5. It is asked once. Throws as the constructor does.
  static int release(std::string_view purpose);

  /// The number of bytes read, which is zero at the end. Nothing if none came within a moment.
  std::optional<size_t> read_some(std::span<std::byte> bytes);
  /// False if it no longer listens.
  bool write(std::string_view bytes);
  void end_input() { process_.input().close(); }
  /// Closes our ends and waits for it to end. True if it succeeded.
  bool wait();
  /// With all that it has said until now.
  FfmpegLog& log();

 private:
  /// Reads the log while it waits a moment for `wish`, so that FFmpeg never stalls on that.
  void await(Channel::Wish wish);

  Process process_;
  FfmpegLog log_;
};

}  // namespace tenon
