#include "passes/edge_terms.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tenon {
namespace {

/// How many of a window's first and last taps can fall outside the input along one axis.
struct Overhang {
  int64_t before, after;

  Overhang(const WindowAxis& axis)
      : before(std::clamp<int64_t>(ceil_div(axis.pad_before.max(), axis.dilation), 0, axis.size)),
        after(std::clamp<int64_t>(ceil_div(axis.pad_after.max(), axis.dilation), 0, axis.size)) {}
  int64_t kinds() const { return (before + 1) * (after + 1); }
};

}  // namespace

Tensor edge_terms(const Window& window, const Tensor& filters, const std::vector<double>& factors) {
  std::vector<int64_t> shape;
  int64_t taps = 1;
  for (const WindowAxis& axis : window) shape.push_back(Overhang(axis).kinds()), taps *= axis.size;
  const int64_t kinds = element_count(shape), channels = std::ssize(factors);
  std::vector<int64_t> by_tap(channels * taps);
  const Tensor wide = convert(filters, DType::kI16);
  const auto steps = wide.elements<int16_t>();
  const int64_t in_filter = filters.count() / channels;
  for (int64_t i = 0; i < std::ssize(steps); ++i) by_tap[i / in_filter * taps + i % taps] += steps[i];

  const auto is_missing = [&](int64_t kind, int64_t tap) {
    for (size_t i = window.size(); i-- > 0; kind /= shape[i], tap /= window[i].size) {
      const int64_t afters = Overhang(window[i]).after + 1, own = kind % shape[i], along = tap % window[i].size;
      if (along < own / afters || along >= window[i].size - own % afters) return true;
    }
    return false;
  };
  Tensor terms(DType::kF32, {kinds, channels});
  for (int64_t kind = 0; kind < kinds; ++kind) {
    std::vector<int64_t> sums(channels);
    for (int64_t tap = 0; tap < taps; ++tap)
      if (is_missing(kind, tap))
        for (int64_t channel = 0; channel < channels; ++channel) sums[channel] += by_tap[channel * taps + tap];
    for (int64_t channel = 0; channel < channels; ++channel)
      terms.elements<float>()[kind * channels + channel] =
          static_cast<float>(static_cast<double>(sums[channel]) * factors[channel]);
  }
  shape.push_back(channels);
  return terms.reshaped(shape);
}

std::vector<Expr> edge_position(const Window& window, const Shape& input_shape) {
  const auto number = [](const Dim& value) { return cast(Expr::size(value), DType::kI32); };
  std::vector<Expr> position;
  for (int i = 0; i < std::ssize(window); ++i) {
    const WindowAxis& axis = window[i];
    const Overhang overhang(axis);
    const auto taps = [&](const Expr& distance, int64_t most) {
      return min(max(distance + number(axis.dilation - 1), number(0)) / number(axis.dilation), number(most));
    };
    const Expr first = cast(Expr::index(i + 2), DType::kI32) * number(axis.stride) - number(axis.pad_before);
    const Expr beyond = first + number(Dim((axis.size - 1) * axis.dilation + 1) - input_shape[i + 2]);
    const Expr kind = taps(-first, overhang.before) * number(overhang.after + 1) + taps(beyond, overhang.after);
    position.push_back(cast(kind, DType::kI64));
  }
  position.push_back(Expr::index(1));
  return position;
}

int64_t edge_kinds(const Node& product) {
  int64_t kinds = 1;
  if (const Conv* conv = product.as<Conv>())
    for (const WindowAxis& axis : conv->window)
      kinds = std::min(kinds * std::min(Overhang(axis).kinds(), kMostEdgeTerms), kMostEdgeTerms + 1);
  return kinds;
}

}  // namespace tenon
