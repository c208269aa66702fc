// Products with the 1x1s after them.
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

/// The end of one bottleneck and the start of the next.
void draw_bottleneck(Sketch& s, const Shape& shape, int64_t wide, int64_t next, int64_t stride = 1) {
  const ValueId narrow = s.capped(s.convolve(s.image(shape), shape[1].constant(), square(3, stride)));
  const ValueId expanded = s.convolve(narrow, wide, square(1));
  const ValueId sum = s.capped(s.plus(expanded, s.image(s.shape_of(expanded))));
  s.image_out(sum);
  if (next > 0) s.image_out(s.relu(s.convolve(sum, next, square(1))));
}

void draw_narrow_mlp(Sketch& s, const Dim& rows, int64_t width, int64_t hidden) {
  const ValueId x = s.in({rows, width});
  const ValueId wide = s.capped(s.plus(s.matmul(x, s.weights({width, hidden})), s.weights({1, hidden})));
  s.out(s.plus(s.matmul(wide, s.weights({hidden, width})), x));
}

/// The last 3x3 of a block whose parts a 1x1 takes together. It makes the part numbered `place`.
void draw_gathering_block(Sketch& s, const Shape& shape, size_t place, bool is_needed) {
  const int64_t channels = shape[1].constant();
  const ValueId first = s.capped(s.convolve(s.image(shape), 2 * channels, square(3)));
  const ValueId half = s.slice(first, 1, channels, channels);
  const ValueId last = s.plus(s.capped(s.convolve(s.image(shape), channels, square(3))), half);
  std::vector<ValueId> parts = {first};
  parts.insert(parts.begin() + std::min<size_t>(place, 1), last);
  const ValueId all = s.concat(parts, 1);
  s.image_out(s.relu(s.convolve(all, 2 * channels, square(1))));
  if (is_needed) s.image_out(s.pool(all, {Reduction::kMax, square(3)}));
}

}  // namespace

std::vector<Case> chain_cases() {
  using enum DType;
  Cases cases;
  cases.add("joined bottleneck", kF16, [](Sketch& s) { draw_bottleneck(s, {2, 64, 13, 11}, 256, 64); });
  cases.add("joined bottleneck of one pixel", kF16, [](Sketch& s) { draw_bottleneck(s, {1, 32, 1, 1}, 128, 48); });
  cases.add("joined bottleneck of any size", kF16,
            [](Sketch& s) { draw_bottleneck(s, {s.symbol("n", 1, 3, 8), 24, s.symbol("h", 1, 7, 30), 9}, 72, 19); });
  cases.add("joined bottleneck, strided", kF16, [](Sketch& s) { draw_bottleneck(s, {2, 48, 15, 18}, 192, 96, 2); });
  cases.add("joined end of a bottleneck, one pixel past a tile", kF16,
            [](Sketch& s) { draw_bottleneck(s, {1, 128, 13, 5}, 512, 0); });
  cases.add("joined head, with infinities and NaNs", kF16, [](Sketch& s) {
    s.spoilt = true;
    s.out(s.convolve(s.convolve(s.image({1, 16, 9, 23}), 74, square(3), 1, false), 85, square(1), 1, false));
  });
  cases.add("joined narrow MLP", kF16, [](Sketch& s) { draw_narrow_mlp(s, 127, 96, 384); });
  cases.add("joined MLP of odd sizes", kF16,
            [](Sketch& s) { draw_narrow_mlp(s, s.symbol("rows", 1, 131, 999), 40, 298); });
  cases.add("joined end of a concatenation", kF16,
            [](Sketch& s) { draw_gathering_block(s, {2, 16, 11, 9}, 1, false); });
  cases.add("joined start of a concatenation that a pool reads too", kF16,
            [](Sketch& s) { draw_gathering_block(s, {1, 40, 8, 17}, 0, true); });
  cases.add("joined bottleneck in bfloat16", kBF16, [](Sketch& s) { draw_bottleneck(s, {1, 16, 9, 7}, 64, 32); });
  cases.add("joined bottleneck in tf32", kF32, [](Sketch& s) { draw_bottleneck(s, {1, 24, 9, 7}, 96, 32); });
  cases.add("joined MLP in tf32", kF32, [](Sketch& s) { draw_narrow_mlp(s, 70, 36, 300); });
  return cases.take();
}

std::vector<Case> large_chain_cases() {
  Cases cases;
  cases.add("joined bottleneck over many tiles", DType::kF16,
            [](Sketch& s) { draw_bottleneck(s, {37, 32, 45, 43}, 128, 32); });
  cases.add("joined MLP over many tiles", DType::kF16, [](Sketch& s) { draw_narrow_mlp(s, 70001, 32, 320); });
  cases.add("patches, several for each warpgroup", DType::kF16, [](Sketch& s) {
    const ValueId x = s.image({41, 16, 75, 61});
    s.image_out(s.plus(s.convolve(x, 16, square(3)), x));
  });
  cases.add("patches, strided and dilated", DType::kF16,
            [](Sketch& s) { s.image_out(s.convolve(s.image({23, 40, 75, 61}), 80, square(3, 2, 3))); });
  return cases.take();
}

}  // namespace tenon::testing
