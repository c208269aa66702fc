#include "media/font.h"

#define STBTT_STATIC
#define STB_TRUETYPE_IMPLEMENTATION
#define STBTT_assert(condition) static_cast<void>(0)  // The library never aborts.
#include <stb/stb_truetype.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/open_file.h"
#include "media/shaping.h"

namespace tenon {
namespace {

// As shares of the line's height.
constexpr float kEm = 0.8F, kBaseline = 0.77F, kMargin = 0.2F;

/// Where the first font starts, if its tables lie in the file: stb checks no offset. Otherwise nothing.
std::optional<int> start_of_whole_font(std::string_view file) {
  const auto number = [&](uint64_t at, int bytes) {
    uint64_t value = 0;
    for (int i = 0; i < bytes; ++i)
      value = value << 8 | (at + i < file.size() ? static_cast<uint8_t>(file[at + i]) : 0xFF);
    return value;
  };
  constexpr uint64_t kHeaderBytes = 12, kRecordBytes = 16;
  const uint64_t start = file.starts_with("ttcf") ? number(kHeaderBytes, 4) : 0, tables = number(start + 4, 2);
  if (file.size() > INT32_MAX || start + kHeaderBytes + tables * kRecordBytes > file.size()) return std::nullopt;
  for (uint64_t table = 0; table < tables; ++table) {
    const uint64_t record = start + kHeaderBytes + table * kRecordBytes;
    if (number(record + 8, 4) + number(record + 12, 4) > file.size()) return std::nullopt;
  }
  return static_cast<int>(start);
}

}  // namespace

struct Font::Face {
  Bytes bytes;
  stbtt_fontinfo info{};

  Face(Bytes content, const std::string& name) : bytes(std::move(content)) {
    const std::optional<int> start = start_of_whole_font(bytes.text());
    if (start && stbtt_InitFont(&info, reinterpret_cast<const unsigned char*>(bytes.data()), *start) != 0) return;
    fail(ErrorCode::kInvalidFile, "{} is not a whole font with outlines. Give a .ttf, .otf or .ttc file.", quote(name));
  }

  int glyph_of(char32_t character) const { return stbtt_FindGlyphIndex(&info, static_cast<int>(character)); }
};

Font::Font()
    : faces_({std::make_shared<Face>(Bytes(nullptr, std::as_bytes(std::span(carried_font()))), "DejaVu Sans")}) {}

Font::Font(const std::string& path) : Font() {
  faces_.insert(faces_.begin(), std::make_shared<Face>(read_file(path, "font"), path));
}

const Font::Face* Font::face_with(char32_t character) const {
  const auto found = std::ranges::find_if(faces_, [&](const auto& face) { return face->glyph_of(character) != 0; });
  return found != faces_.end() ? found->get() : nullptr;
}

bool Font::has_all_of(std::string_view text) const {
  return std::ranges::all_of(as_drawn(text), [&](char32_t character) { return face_with(character) != nullptr; });
}

Lettering Font::letter(std::string_view text, int height) const {
  struct Placed {
    const stbtt_fontinfo* info;
    int glyph;
    float scale, x;
  };
  const auto line = static_cast<float>(height);
  std::vector<Placed> glyphs;
  float pen = kMargin * line;
  for (const char32_t character : as_drawn(text)) {
    const Face* found = face_with(character);
    const Face& face = found != nullptr ? *found : *faces_.back();
    glyphs.push_back(
        {&face.info, face.glyph_of(character), stbtt_ScaleForMappingEmToPixels(&face.info, kEm * line), pen});
    int advance = 0;
    stbtt_GetGlyphHMetrics(&face.info, glyphs.back().glyph, &advance, nullptr);
    pen += std::clamp(static_cast<float>(advance) * glyphs.back().scale, 0.0F, 4 * line);
  }
  Lettering lettering = {static_cast<int>(std::ceil(pen + kMargin * line)), height};
  lettering.ink.resize(static_cast<size_t>(lettering.width) * height);
  for (const auto& [info, glyph, scale, x] : glyphs) {
    int width = 0, rows = 0, left = 0, top = 0;
    const std::unique_ptr<uint8_t, void (*)(uint8_t*)> bitmap(
        stbtt_GetGlyphBitmapSubpixel(info, scale, scale, x - std::floor(x), 0, glyph, &width, &rows, &left, &top),
        [](uint8_t* owned) { stbtt_FreeBitmap(owned, nullptr); });
    if (!bitmap) continue;
    left += static_cast<int>(x);
    top += static_cast<int>(std::lround(kBaseline * line));
    for (int row = std::max(0, -top); row < std::min(rows, height - top); ++row) {
      for (int column = std::max(0, -left); column < std::min(width, lettering.width - left); ++column) {
        uint8_t& ink = lettering.ink[static_cast<size_t>(top + row) * lettering.width + left + column];
        ink = static_cast<uint8_t>(std::min(255, ink + bitmap.get()[row * width + column]));
      }
    }
  }
  return lettering;
}

}  // namespace tenon
