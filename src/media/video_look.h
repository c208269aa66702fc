#pragma once

#include <string>

namespace tenon {

/// In FFmpeg's names. Each is empty where the video does not say.
struct VideoLook {
  std::string matrix;
  std::string primaries;
  std::string transfer;
  std::string pixel_aspect;  ///< Such as "4/3".
};

}  // namespace tenon
