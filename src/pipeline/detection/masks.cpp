#include "pipeline/detection/masks.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"

namespace tenon {
namespace {

/// From a frame's pixel, by its column and row, to its centre's place among the prototypes' cells.
Affine to_cells(const Affine& to_source, double cells_per_column, double cells_per_row) {
  const auto& [a, b, c, d, e, f] = to_source.m;
  const double determinant = a * e - b * d, x = cells_per_column / determinant, y = cells_per_row / determinant;
  return {{e * x, -b * x, (e * (0.5 - c) - b * (0.5 - f)) * x - 0.5,  //
           -d * y, a * y, (a * (0.5 - f) - d * (0.5 - c)) * y - 0.5}};
}

/// The cells along one axis that a mask reads.
struct CellRange {
  int first = 0;
  int count = 0;

  CellRange(std::initializer_list<double> places, int64_t size) {
    const auto cell = [&](double place) { return static_cast<int>(std::clamp<double>(place, 0, size - 1.0)); };
    first = cell(std::min(places));
    count = cell(std::max(places) + 1) - first + 1;
  }
  /// The cell before `place`, from `first`, and the weight of the one after.
  std::pair<int, float> locate(double place) const {
    const double inside = std::clamp<double>(place - first, 0, count - 1);
    const int before = static_cast<int>(inside);
    return {before, static_cast<float>(inside - before)};
  }
};

/// The weighted sum of the prototypes over some cells, with a spare row and column that are read with no weight.
struct Sums {
  CellRange columns;
  CellRange rows;
  size_t pitch = columns.count + 1;
  std::vector<float> values = std::vector<float>(pitch * (rows.count + 1));

  void add(const Half* plane, int64_t width, float weight) {
    for (int y = 0; y < rows.count; ++y) {
      const Half* const line = plane + (rows.first + y) * width + columns.first;
      for (int x = 0; x < columns.count; ++x) values[y * pitch + x] += weight * static_cast<float>(line[x]);
    }
  }
  float along_row(int row, std::pair<int, float> column) const {
    const float* const at = &values[row * pitch + column.first];
    return at[0] + column.second * (at[1] - at[0]);
  }
};

uint8_t is_positive_between(float upper, float lower, float weight) {
  return upper + weight * (lower - upper) > 0 ? 1 : 0;
}

void sample_warped(const Sums& sums, const Affine& map, Mask& mask) {
  uint8_t* pixel = mask.pixels.data();
  for (int y = 0; y < mask.height; ++y) {
    for (int x = 0; x < mask.width; ++x) {
      const auto [across, down] = map(mask.left + x, mask.top + y);
      const std::pair column = sums.columns.locate(across);
      const auto [row, weight] = sums.rows.locate(down);
      *pixel++ = is_positive_between(sums.along_row(row, column), sums.along_row(row + 1, column), weight);
    }
  }
}

/// The same where rows stay rows, so that each row of cells is stretched only once.
void sample_upright(const Sums& sums, const Affine& map, Mask& mask) {
  const size_t width = mask.width;
  std::vector<float> stretched(width * (sums.rows.count + 1));
  for (int x = 0; x < mask.width; ++x) {
    const std::pair column = sums.columns.locate(map(mask.left + x, 0)[0]);
    for (int row = 0; row < sums.rows.count; ++row) stretched[row * width + x] = sums.along_row(row, column);
  }
  for (int y = 0; y < mask.height; ++y) {
    const auto [row, weight] = sums.rows.locate(map(0, mask.top + y)[1]);
    const float* const upper = &stretched[row * width];
    uint8_t* const line = &mask.pixels[y * width];
    for (size_t x = 0; x < width; ++x) line[x] = is_positive_between(upper[x], upper[x + width], weight);
  }
}

/// COCO writes a number in groups of five bits, the lowest first, with a sixth that says more follow.
void append_number(std::string& text, int64_t number) {
  for (bool more = true; more;) {
    const int group = static_cast<int>(number & 0x1F);
    number >>= 5;
    more = number != ((group & 0x10) != 0 ? -1 : 0);
    text += static_cast<char>('0' + group + (more ? 0x20 : 0));
  }
}

}  // namespace

Mask make_mask(const Tensor& prototypes, std::span<const float> coefficients, ImageSize input, const Affine& to_source,
               const std::array<float, 4>& box) {
  const auto edge = [&](int which) { return static_cast<int>(std::ceil(box[which])); };
  Mask mask = {edge(0), edge(1), edge(2) - edge(0), edge(3) - edge(1)};
  mask.pixels.resize(static_cast<size_t>(mask.width) * mask.height);
  const int64_t height = prototypes.shape()[1], width = prototypes.shape()[2];
  const Affine map =
      to_cells(to_source, static_cast<double>(width) / input.width, static_cast<double>(height) / input.height);
  if (mask.pixels.empty() || prototypes.count() == 0 ||
      !std::ranges::all_of(map.m, [](double value) { return std::isfinite(value); })) {
    return mask;
  }

  const auto a = map(edge(0), edge(1)), b = map(edge(2), edge(1)), c = map(edge(0), edge(3)), d = map(edge(2), edge(3));
  Sums sums = {CellRange({a[0], b[0], c[0], d[0]}, width), CellRange({a[1], b[1], c[1], d[1]}, height)};
  for (int64_t plane = 0; plane < std::ssize(coefficients); ++plane)
    sums.add(&prototypes.elements<Half>()[plane * height * width], width, coefficients[plane]);
  (map.m[1] == 0 && map.m[3] == 0 ? sample_upright : sample_warped)(sums, map, mask);
  return mask;
}

std::string coco_runs(const Mask& mask, ImageSize frame) {
  // Runs go down the columns, and start with the background.
  std::vector<int64_t> runs = {0};
  const auto extend = [&](bool is_object, int64_t length) {
    if (length == 0) return;
    if (is_object != (runs.size() % 2 == 0)) runs.push_back(0);
    runs.back() += length;
  };
  extend(false, int64_t{mask.left} * frame.height);
  for (int x = 0; x < mask.width; ++x) {
    extend(false, mask.top);
    for (int y = 0; y < mask.height; ++y) extend(mask.pixels[static_cast<size_t>(y) * mask.width + x] != 0, 1);
    extend(false, frame.height - mask.top - mask.height);
  }
  extend(false, int64_t{frame.width - mask.left - mask.width} * frame.height);

  std::string text;
  for (size_t i = 0; i < runs.size(); ++i) append_number(text, i > 2 ? runs[i] - runs[i - 2] : runs[i]);
  return text;
}

}  // namespace tenon
