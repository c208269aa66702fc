// conv 1x1(concat(upsample(a), b), [v, w]) -> conv 1x1(b, w) + upsample(conv 1x1(a, v))
//
// The large image is never stored and its pixels are multiplied once, since the sum is the epilogue of the second
// product. It costs a launch, so a small image is left to the kernel that makes it, which stores each pixel many times.
#include <algorithm>

#include "ir/upsampling.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// On an H200 the stores were quicker for 0.8 million elements, and the product for 3.3 million.
constexpr int64_t kFewestUpsampledElements = int64_t{1} << 21;

/// Nothing unless `part` repeats the pixels of another tensor, and a product of its own would move fewer bytes.
std::optional<Upsampled> upsampling_worth_a_product(const Rewriter& r, ValueId part, const Dim& filters) {
  const Node* const map = r.made_by<Map>(part);
  const Shape shape = r.shape(part);
  if (map == nullptr || map->inputs.size() != 1 || !r.sole_reader(part) ||
      product(shape).typical() < kFewestUpsampledElements || filters.max() > 2 * shape[1].max())
    return std::nullopt;
  std::optional<Upsampled> found = before_upsampling(map->as<Map>()->expr, 0, r.shape(map->inputs[0]), shape);
  return found && found->repeats[0] == 1 && found->repeats[1] == 1 ? found : std::nullopt;
}

/// The convolution of `x` with some of its weights, and with no bias.
ValueId partial_sums(Rewriter& r, const Node& conv, ValueId x, ValueId weights) {
  Shape shape = r.shape(x);
  shape[1] = r.shape(weights)[0];
  std::vector<ValueId> inputs = {x, weights};
  if (conv.is_scaled_product())
    inputs.insert(inputs.end(), {r.constant(Tensor(DType::kF32, {shape[1].constant()})), *conv.scale()});
  return r.add(conv.op, inputs, r.dtype(conv.output()), shape);
}

std::optional<ValueId> convolve_parts_apart(Rewriter& r, const Node& conv) {
  const Node* const concat = concat_before_pointwise(r, conv);
  if (concat == nullptr) return std::nullopt;
  // A map has a limited number of inputs, each of which takes registers.
  constexpr size_t kMostApart = 3;
  const Shape shape = r.shape(conv.output());
  const DType dtype = r.dtype(conv.output());
  std::vector<ValueId> kept, kept_weights, terms;
  Expr sum = Expr::input(0, dtype);
  int64_t first = 0;
  for (const ValueId part : concat->inputs) {
    const int64_t channels = r.shape(part)[1].constant();
    const ValueId weights = r.slice(conv.inputs[1], 1, first, channels);
    first += channels;
    const bool may_leave = terms.size() < std::min(kMostApart, concat->inputs.size() - 1);
    const std::optional<Upsampled> upsampled = may_leave ? upsampling_worth_a_product(r, part, shape[1]) : std::nullopt;
    if (!upsampled) {
      kept.push_back(part), kept_weights.push_back(weights);
      continue;
    }
    const Node& map = *r.producer(part);
    r.absorb(map);
    ValueId small = map.inputs[0];
    if (upsampled->value->kind != Expr::Kind::kInput || r.dtype(small) != r.dtype(part))
      small = r.add(Map{upsampled->value}, {small}, r.dtype(part), r.shape(small));
    terms.push_back(partial_sums(r, conv, small, weights));
    sum = sum + repeating_fetch(static_cast<int>(terms.size()), dtype, upsampled->repeats);
  }
  if (terms.empty()) return std::nullopt;
  std::vector<ValueId> inputs = conv.inputs;
  inputs[0] = r.concat(kept, 1), inputs[1] = r.concat(kept_weights, 1);
  terms.insert(terms.begin(), r.add(conv.op, inputs, dtype, shape));
  return r.add(Map{sum}, terms, dtype, shape);
}

}  // namespace

bool convolve_before_upsampling(Graph& graph) { return Rewriter::apply(graph, convolve_parts_apart); }

}  // namespace tenon
