#include "pipeline/detection/drawing.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/format.h"
#include "pipeline/detection/font.h"

namespace tenon {
namespace {

using Color = std::array<uint8_t, 3>;
using Point = std::array<float, 2>;

constexpr Color kBlack = {0, 0, 0}, kWhite = {255, 255, 255};
constexpr float kLeastVisible = 0.5F;
constexpr size_t kLongestName = 32;

/// The limbs between COCO's 17 keypoints of a person.
constexpr int kPersonKeypoints = 17;
constexpr std::pair<int, int> kLimbs[] = {{0, 1},  {0, 2},  {1, 3},  {2, 4},   {5, 6},   {5, 7},   {7, 9},   {6, 8},
                                          {8, 10}, {5, 11}, {6, 12}, {11, 12}, {11, 13}, {13, 15}, {12, 14}, {14, 16}};

/// Hues a golden angle apart, so that near classes differ most.
Color color_of(int class_index) {
  const double hue = std::fmod(0.58 + class_index * 0.381966, 1.0) * 6;
  const auto channel = [&](double peak) {
    const double distance = std::abs(std::remainder(hue - peak, 6));
    return static_cast<uint8_t>(30 + 215 * std::clamp(2 - distance, 0.0, 1.0));
  };
  return {channel(0), channel(2), channel(4)};
}

std::string caption_of(const Detection& found, std::span<const std::string> labels) {
  const bool named =
      found.class_index < std::ssize(labels) && std::ranges::all_of(labels[found.class_index], has_glyph);
  return format("{} {:.2f}",
                named ? labels[found.class_index].substr(0, kLongestName) : format("#{}", found.class_index),
                found.score);
}

class Canvas {
 public:
  explicit Canvas(Image& image)
      : image_(image),
        stroke_(std::max(1, (image.width + image.height + 300) / 600)),
        dot_(std::max(1, (image.width + image.height + 550) / 900)) {}

  void mask(const Mask& mask, Color color) {
    for (int y = 0; y < mask.height; ++y) {
      for (int x = 0; x < mask.width; ++x) {
        if (mask.pixels[static_cast<size_t>(y) * mask.width + x] != 0) blend(mask.left + x, mask.top + y, color, 0.45F);
      }
    }
  }

  void box(const std::array<float, 4>& box, Color color) {
    const auto edge = [&](int which) { return static_cast<int>(std::lround(box[which])); };
    fill(edge(0), edge(1), edge(2), edge(1) + stroke_, color);
    fill(edge(0), edge(3) - stroke_, edge(2), edge(3), color);
    fill(edge(0), edge(1), edge(0) + stroke_, edge(3), color);
    fill(edge(2) - stroke_, edge(1), edge(2), edge(3), color);
  }

  void outline(const std::array<Point, 4>& corners, Color color) {
    for (size_t i = 0; i < corners.size(); ++i) line(corners[i], corners[(i + 1) % corners.size()], 0.5, color);
  }

  void keypoints(std::span<const Keypoint> points, Color color) {
    for (const auto& [from, to] : kLimbs) {
      if (points.size() == kPersonKeypoints && std::min(points[from].score, points[to].score) >= kLeastVisible)
        line({points[from].x, points[from].y}, {points[to].x, points[to].y}, 0.5, color);
    }
    for (const Keypoint& point : points) {
      if (point.score < kLeastVisible) continue;
      line({point.x, point.y}, {point.x, point.y}, 2, kWhite);
      line({point.x, point.y}, {point.x, point.y}, 1.4, color);
    }
  }

  /// Above `corner` if there is room, and otherwise below it.
  void caption(const std::string& text, Point corner, Color color) {
    const int width = (static_cast<int>(text.size()) * kGlyphWidth + 3) * dot_, height = (kGlyphHeight + 3) * dot_;
    const int left = std::max(0, std::min(column_near(corner[0]), image_.width - width));
    const int y = row_near(corner[1]), top = y >= height ? y - height : y;
    fill(left, top, left + width, top + height, color);
    const Color ink = 299 * color[0] + 587 * color[1] + 114 * color[2] > 140'000 ? kBlack : kWhite;
    for (int across = 0; across < std::ssize(text) * kGlyphWidth; ++across) {
      for (int down = 0; down < kGlyphHeight; ++down) {
        const int dot_left = left + (across + 2) * dot_, dot_top = top + (down + 2) * dot_;
        if (is_inked(text[across / kGlyphWidth], across % kGlyphWidth, down))
          fill(dot_left, dot_top, dot_left + dot_, dot_top + dot_, ink);
      }
    }
  }

 private:
  int column_near(double x) const { return static_cast<int>(std::clamp<double>(x + 0.5, 0, image_.width)); }
  int row_near(double y) const { return static_cast<int>(std::clamp<double>(y + 0.5, 0, image_.height)); }

  void blend(int x, int y, Color color, float share) {
    if (x < 0 || y < 0 || x >= image_.width || y >= image_.height) return;
    uint8_t* pixel = &image_.pixels[(static_cast<size_t>(y) * image_.width + x) * 3];
    for (const uint8_t level : color) {
      *pixel =
          static_cast<uint8_t>(std::lrint(static_cast<float>(*pixel) + share * static_cast<float>(level - *pixel)));
      ++pixel;
    }
  }

  void fill(int left, int top, int right, int bottom, Color color) {
    for (int y = top; y < bottom; ++y)
      for (int x = left; x < right; ++x) blend(x, y, color, 1);
  }

  /// All within `strokes` of the segment, with smooth edges.
  void line(Point from, Point to, double strokes, Color color) {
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

  Image& image_;
  int stroke_;  ///< The width of a line, in pixels.
  int dot_;     ///< The side of one dot of the font.
};

}  // namespace

void draw_detections(Image& image, std::span<const Detection> detections, std::span<const std::string> labels) {
  Canvas canvas(image);
  // In layers, and the best last, so that what matters most is never covered.
  const auto worst_first = std::views::reverse(detections);
  for (const Detection& found : worst_first) {
    if (found.mask) canvas.mask(*found.mask, color_of(found.class_index));
  }
  for (const Detection& found : worst_first) {
    const Color color = color_of(found.class_index);
    if (found.oriented) {
      canvas.outline(found.oriented->corners(), color);
    } else {
      canvas.box(found.box, color);
    }
    canvas.keypoints(found.keypoints, color);
  }
  for (const Detection& found : worst_first) {
    const Point corner = found.oriented
                             ? std::ranges::min(found.oriented->corners(), {}, [](const Point& at) { return at[1]; })
                             : Point{found.box[0], found.box[1]};
    canvas.caption(caption_of(found, labels), corner, color_of(found.class_index));
  }
}

}  // namespace tenon
