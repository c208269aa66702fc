// Raw RGB video in Matroska, the simplest container in which FFmpeg takes both a usual rate and each frame's own time.
#pragma once

#include <cstdint>
#include <string>

namespace tenon {

std::string matroska_header(int width, int height, double frame_rate);
/// What goes before a frame's pixels.
std::string matroska_frame_header(uint64_t time_microseconds, size_t pixel_bytes);

}  // namespace tenon
