#include "pipeline/detection/drawing.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/format.h"
#include "media/canvas.h"

namespace tenon {
namespace {

constexpr float kLeastVisible = 0.5F;

/// The limbs between COCO's 17 keypoints of a person.
constexpr int kPersonKeypoints = 17;
constexpr std::pair<int, int> kLimbs[] = {{0, 1},  {0, 2},  {1, 3},  {2, 4},   {5, 6},   {5, 7},   {7, 9},   {6, 8},
                                          {8, 10}, {5, 11}, {6, 12}, {11, 12}, {11, 13}, {13, 15}, {12, 14}, {14, 16}};

Color color_for(const Detection& found) {
  return color_of(found.track ? static_cast<int>(*found.track % 1'000'000) : found.class_index);
}

void draw_mask(Canvas& canvas, const Mask& mask, Color color) {
  for (int y = 0; y < mask.height; ++y) {
    for (int x = 0; x < mask.width; ++x) {
      if (mask.pixels[static_cast<size_t>(y) * mask.width + x] != 0)
        canvas.blend(mask.left + x, mask.top + y, color, 0.45F);
    }
  }
}

void draw_box(Canvas& canvas, const std::array<float, 4>& box, Color color) {
  const auto edge = [&](int which) { return static_cast<int>(std::lround(box[which])); };
  canvas.fill(edge(0), edge(1), edge(2), edge(1) + canvas.stroke(), color);
  canvas.fill(edge(0), edge(3) - canvas.stroke(), edge(2), edge(3), color);
  canvas.fill(edge(0), edge(1), edge(0) + canvas.stroke(), edge(3), color);
  canvas.fill(edge(2) - canvas.stroke(), edge(1), edge(2), edge(3), color);
}

void draw_outline(Canvas& canvas, const std::array<Canvas::Point, 4>& corners, Color color) {
  for (size_t i = 0; i < corners.size(); ++i) canvas.line(corners[i], corners[(i + 1) % corners.size()], 0.5, color);
}

void draw_keypoints(Canvas& canvas, std::span<const Keypoint> points, Color color) {
  for (const auto& [from, to] : kLimbs) {
    if (points.size() == kPersonKeypoints && std::min(points[from].score, points[to].score) >= kLeastVisible)
      canvas.line({points[from].x, points[from].y}, {points[to].x, points[to].y}, 0.5, color);
  }
  for (const Keypoint& point : points) {
    if (point.score < kLeastVisible) continue;
    canvas.line({point.x, point.y}, {point.x, point.y}, 2, kWhite);
    canvas.line({point.x, point.y}, {point.x, point.y}, 1.4, color);
  }
}

}  // namespace

void draw_detections(Image& image, std::span<const Detection> detections, std::span<const std::string> labels,
                     const Font& font, std::span<const std::string> remarks) {
  const int sides = image.width + image.height;
  Canvas canvas(image, std::max(1, (sides + 300) / 600), std::max(14, sides / 75), font);
  // In layers, and the best last, so that what matters most is never covered.
  const auto worst_first = std::views::reverse(detections);
  for (const Detection& found : worst_first) {
    if (found.mask) draw_mask(canvas, *found.mask, color_for(found));
  }
  for (const Detection& found : worst_first) {
    const Color color = color_for(found);
    if (found.oriented) {
      draw_outline(canvas, found.oriented->corners(), color);
    } else {
      draw_box(canvas, found.box, color);
    }
    draw_keypoints(canvas, found.keypoints, color);
  }
  for (const Detection& found : worst_first) {
    const Canvas::Point corner =
        found.oriented ? std::ranges::min(found.oriented->corners(), {}, [](const Canvas::Point& at) { return at[1]; })
                       : Canvas::Point{found.box[0], found.box[1]};
    std::string caption = caption_of(found.class_index, found.score, labels, font);
    if (found.track) caption = format("{}: {}", *found.track, caption);
    if (const auto place = static_cast<size_t>(&found - detections.data()); !remarks.empty() && !remarks[place].empty())
      caption += ", " + remarks[place];
    canvas.caption(caption, corner, color_for(found));
  }
}

}  // namespace tenon
