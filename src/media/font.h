#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace tenon {

/// A line of text as the share of each pixel that ink covers, row by row.
struct Lettering {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> ink;
};

/// Texts are UTF-8. Any number of threads may use a font at once.
class Font {
 public:
  /// DejaVu Sans, which Tenon carries.
  Font();
  /// A TrueType or OpenType file, or the first font of a collection, with DejaVu Sans for what it lacks. Throws
  /// kInvalidFile for another file or a cut one. The outlines themselves are trusted, as a system's fonts are.
  explicit Font(const std::string& path);

  bool has_all_of(std::string_view text) const;
  /// With a small margin. What the font lacks is drawn as a box.
  Lettering letter(std::string_view text, int height) const;

 private:
  struct Face;
  /// Null if none has it.
  const Face* face_with(char32_t character) const;

  std::vector<std::shared_ptr<const Face>> faces_;
};

/// The bytes of DejaVu Sans.
std::string_view carried_font();

}  // namespace tenon
