// Images whose pixels are numbers, such as classes or depths, and no colours.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace tenon {

struct LevelImage {
  int width = 0;
  int height = 0;
  std::vector<uint16_t> levels;  ///< Row by row.
};

/// The grey levels of a PNG, or its indices into its palette, as they are stored. Throws as `decode_image` does, and
/// kUnsupported for one in colour.
LevelImage decode_level_png(const Bytes& bytes, const std::string& name);

/// In grey of 8 or 16 bits. The file appears whole. With `can_be_redrawn`, it bears the mark of media/drawn_mark.h.
void write_level_png(const std::string& path, const LevelImage& image, int bits, bool can_be_redrawn);

}  // namespace tenon
