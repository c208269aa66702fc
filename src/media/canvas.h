#pragma once

#include <array>
#include <span>

#include "media/font.h"
#include "media/image.h"

namespace tenon {

using Color = std::array<uint8_t, 3>;
constexpr Color kBlack = {0, 0, 0}, kWhite = {255, 255, 255};

/// Hues a golden angle apart, so that near classes differ most.
Color color_of(int class_index);
/// A class with no name, or with one that the font cannot show, is shown by its number.
std::string caption_of(int class_index, float score, std::span<const std::string> labels, const Font& font);

/// Draws on an image. What falls outside it is cut off.
class Canvas {
 public:
  using Point = std::array<float, 2>;

  /// `stroke` is the width of a line, and both sizes are in pixels.
  Canvas(Image& image, int stroke, int caption_height, Font font = {})
      : image_(image), stroke_(stroke), caption_height_(caption_height), font_(std::move(font)) {}

  int stroke() const { return stroke_; }
  const Font& font() const { return font_; }

  void blend(int x, int y, Color color, float share);
  void fill(int left, int top, int right, int bottom, Color color);
  /// All within `strokes` of the segment, with smooth edges.
  void line(Point from, Point to, double strokes, Color color);
  /// Above `corner` if there is room, and otherwise below it.
  void caption(const std::string& text, Point corner, Color color);

 private:
  int column_near(double x) const;
  int row_near(double y) const;

  Image& image_;
  int stroke_;
  int caption_height_;
  Font font_;
};

}  // namespace tenon
