#include "media/display_matrix.h"

#include <cstdint>

namespace tenon {

std::optional<PictureTurn> turn_in_mp4(std::string_view start) {
  constexpr size_t kLongestHeader = 96;
  const size_t at = start.find("tkhd");
  if (at == std::string_view::npos || start.size() - at < kLongestHeader) return std::nullopt;
  // Version 1 has longer times before the matrix, whose rows are (a, b, u), (c, d, v) and (x, y, w).
  const std::string_view matrix = start.substr(at + (start[at + 4] == 1 ? 56 : 44));
  const auto sign = [&](size_t place) {
    uint32_t bits = 0;
    for (const char byte : matrix.substr(4 * place, 4)) bits = bits << 8 | static_cast<uint8_t>(byte);
    // In 16.16, so this allows for the rounding of a sine.
    constexpr int32_t kNearZero = 16;
    const auto value = static_cast<int32_t>(bits);
    return value > kNearZero ? 1 : value < -kNearZero ? -1 : 0;
  };
  const PictureTurn turn = {sign(0), sign(1), sign(3), sign(4)};
  const bool keeps_sides = turn.xx != 0 && turn.yy != 0 && turn.xy == 0 && turn.yx == 0;
  const bool swaps_sides = turn.xx == 0 && turn.yy == 0 && turn.xy != 0 && turn.yx != 0;
  return keeps_sides || swaps_sides ? std::optional(turn) : std::nullopt;
}

}  // namespace tenon
