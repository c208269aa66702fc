#include "pipeline/maps/overlay.h"

#include <algorithm>
#include <numeric>

#include "media/canvas.h"

namespace tenon {

std::vector<int64_t> pixels_by_class(const LevelImage& classes) {
  std::vector<int64_t> counts(std::ranges::max(classes.levels) + 1);
  for (const uint16_t level : classes.levels) ++counts[level];
  return counts;
}

void draw_classes(Image& image, const LevelImage& classes, std::span<const std::string> labels, bool has_background,
                  const Font& font) {
  const int caption_height = std::max(14, (image.width + image.height) / 75);
  Canvas canvas(image, 1, caption_height, font);
  std::vector<int64_t> counts = pixels_by_class(classes);
  if (has_background) counts[0] = 0;
  std::vector<int> order(counts.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<Color> colors(counts.size());
  std::ranges::transform(order, colors.begin(), color_of);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const uint16_t level = classes.levels[static_cast<size_t>(y) * image.width + x];
      if (counts[level] > 0) canvas.blend(x, y, colors[level], 0.5F);
    }
  }
  // The list has each class's share of the image, and takes at most half of its height.
  std::ranges::stable_sort(order, std::greater(), [&](int level) { return counts[level]; });
  int bottom = caption_height;
  for (size_t i = 0; i < order.size() && counts[order[i]] > 0 && bottom <= image.height / 2; ++i) {
    const float share = static_cast<float>(counts[order[i]]) / static_cast<float>(classes.levels.size());
    canvas.caption(caption_of(order[i], share, labels, font), {0, static_cast<float>(bottom)}, colors[order[i]]);
    bottom += caption_height;
  }
}

void draw_depths(Image& image, std::span<const float> depths) {
  constexpr std::array<Color, 5> kRamp = {
      {{10, 10, 70}, {100, 30, 150}, {200, 60, 100}, {250, 150, 40}, {250, 250, 130}}};
  const auto [least, greatest] = std::ranges::minmax(depths);
  const double steps = greatest > least ? (kRamp.size() - 1) / (double{greatest} - least) : 0;
  Canvas canvas(image, 1, 1);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const double place = (double{depths[static_cast<size_t>(y) * image.width + x]} - least) * steps;
      const size_t below = std::min(static_cast<size_t>(place), kRamp.size() - 2);
      const double share = place - static_cast<double>(below);
      Color color = {};
      for (size_t c = 0; c < color.size(); ++c)
        color[c] = static_cast<uint8_t>(kRamp[below][c] + share * (kRamp[below + 1][c] - kRamp[below][c]));
      canvas.blend(x, y, color, 0.75F);
    }
  }
}

}  // namespace tenon
