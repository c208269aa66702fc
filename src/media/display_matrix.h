#pragma once

#include <optional>
#include <string_view>

namespace tenon {

/// How a stored picture is made upright: a step to the right in the upright one is (xx, yx) in the stored one, and a
/// step down is (xy, yy). Each is 0, 1 or -1.
struct PictureTurn {
  int xx = 1, xy = 0, yx = 0, yy = 1;

  bool swaps_sides() const { return xx == 0; }
  friend bool operator==(const PictureTurn&, const PictureTurn&) = default;
};

/// From the matrix of the first track in the start of an MP4 file. Nothing if it is not there, or is no matter of right
/// angles and mirrors.
std::optional<PictureTurn> turn_in_mp4(std::string_view start);

}  // namespace tenon
