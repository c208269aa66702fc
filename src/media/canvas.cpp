#include "media/canvas.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "io/text.h"

namespace tenon {

Color color_of(int class_index) {
  const double hue = std::fmod(0.58 + class_index * 0.381966, 1.0) * 6;
  const auto channel = [&](double peak) {
    const double distance = std::abs(std::remainder(hue - peak, 6));
    return static_cast<uint8_t>(30 + 215 * std::clamp(2 - distance, 0.0, 1.0));
  };
  return {channel(0), channel(2), channel(4)};
}

std::string caption_of(int class_index, float score, std::span<const std::string> labels, const Font& font) {
  constexpr size_t kMostCharacters = 32;
  std::string name;
  if (class_index >= 0 && class_index < std::ssize(labels)) {
    const std::string& label = labels[class_index];
    const std::vector<size_t> cuts = character_boundaries(label);
    name = label.substr(0, cuts[std::min(kMostCharacters, cuts.size() - 1)]);
  }
  return format("{} {:.2f}", !name.empty() && font.has_all_of(name) ? name : format("#{}", class_index), score);
}

void Canvas::caption(const std::string& text, Point corner, Color color) {
  const Lettering lettering = font_.letter(text, caption_height_);
  const int width = lettering.width, height = lettering.height;
  const int left = std::max(0, std::min(column_near(corner[0]), image_.width - width));
  const int y = row_near(corner[1]), top = y >= height ? y - height : y;
  fill(left, top, left + width, top + height, color);
  const Color ink = 299 * color[0] + 587 * color[1] + 114 * color[2] > 140'000 ? kBlack : kWhite;
  for (int down = 0; down < height; ++down) {
    for (int across = 0; across < width; ++across) {
      if (const uint8_t share = lettering.ink[static_cast<size_t>(down) * width + across]; share != 0)
        blend(left + across, top + down, ink, static_cast<float>(share) / 255);
    }
  }
}

int Canvas::column_near(double x) const { return static_cast<int>(std::clamp<double>(x + 0.5, 0, image_.width)); }
int Canvas::row_near(double y) const { return static_cast<int>(std::clamp<double>(y + 0.5, 0, image_.height)); }

void Canvas::blend(int x, int y, Color color, float share) {
  if (x < 0 || y < 0 || x >= image_.width || y >= image_.height) return;
  uint8_t* pixel = &image_.pixels[(static_cast<size_t>(y) * image_.width + x) * 3];
  for (const uint8_t level : color) {
    *pixel = static_cast<uint8_t>(std::lrint(static_cast<float>(*pixel) + share * static_cast<float>(level - *pixel)));
    ++pixel;
  }
}

void Canvas::fill(int left, int top, int right, int bottom, Color color) {
  for (int y = top; y < bottom; ++y)
    for (int x = left; x < right; ++x) blend(x, y, color, 1);
}

void Canvas::line(Point from, Point to, double strokes, Color color) {
  const double radius = strokes * stroke_, reach = radius + 1;
  const double dx = double{to[0]} - from[0], dy = double{to[1]} - from[1], length = dx * dx + dy * dy;
  if (!std::isfinite(length)) return;
  const int bottom = row_near(std::max(from[1], to[1]) + reach);
  for (int y = row_near(std::min(from[1], to[1]) - reach); y < bottom; ++y) {
    const double down = y + 0.5 - from[1];
    // The part of the segment that comes within reach of this row.
    const double enters = dy == 0 ? 0 : dx * std::clamp((down - reach) / dy, 0.0, 1.0);
    const double leaves = dy == 0 ? dx : dx * std::clamp((down + reach) / dy, 0.0, 1.0);
    const int right = column_near(from[0] + std::max(enters, leaves) + reach);
    for (int x = column_near(from[0] + std::min(enters, leaves) - reach); x < right; ++x) {
      const double across = x + 0.5 - from[0];
      const double along = length == 0 ? 0 : std::clamp((across * dx + down * dy) / length, 0.0, 1.0);
      const double distance = std::hypot(across - along * dx, down - along * dy);
      blend(x, y, color, static_cast<float>(std::clamp(radius + 0.5 - distance, 0.0, 1.0)));
    }
  }
}

}  // namespace tenon
