#include <algorithm>
#include <cmath>

#include "pipeline/placement.h"
#include "tenon/detect.h"

namespace tenon {

std::optional<std::array<int, 4>> crop_box(const Frame& frame, const std::array<float, 4>& box) {
  std::array<int, 4> edges = {};
  for (size_t i = 0; i < edges.size(); ++i) {
    if (std::isnan(box[i])) return std::nullopt;
    const auto side = static_cast<float>(std::max(i % 2 == 0 ? frame.width : frame.height, 0));
    edges[i] = static_cast<int>(std::nearbyint(std::clamp(box[i], 0.0F, side)));
  }
  if (edges[2] <= edges[0] || edges[3] <= edges[1]) return std::nullopt;
  if (is_nv12(frame.format)) edges[0] &= ~1, edges[1] &= ~1;
  return edges;
}

std::optional<Frame> crop_of(const Frame& frame, const std::array<float, 4>& box) {
  Frame crop = completed(frame);
  const std::optional<std::array<int, 4>> edges = crop_box(frame, box);
  if (!edges) return std::nullopt;
  const auto [left, top, right, bottom] = *edges;
  crop.pixels += top * crop.pitch_bytes + left * (row_bytes(crop) / crop.width);
  if (is_nv12(crop.format)) crop.chroma += top / 2 * crop.pitch_bytes + left;
  crop.width = right - left;
  crop.height = bottom - top;
  crop.warp.reset();
  // Crops of one frame must not drop each other.
  crop.live = false;
  return crop;
}

}  // namespace tenon
