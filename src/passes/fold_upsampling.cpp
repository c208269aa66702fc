// conv 3x3(each pixel of x twice along both axes) -> four of conv 2x2(x), interleaved
//
// Two of the three taps along an axis meet the same pixel, so their weights are added. That leaves four ninths of the
// products, and the large image is never stored.
#include <algorithm>

#include "cpu/folding.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// Below this, four launches cost more than they save.
constexpr double kFewestProductsForPhases = 1e9;

const Node* doubling_before(const Rewriter& r, const Node& conv) {
  const Node* map = r.made_by<Map>(conv.inputs[0]);
  if (map == nullptr || map->inputs.size() != 1 || r.rank(map->inputs[0]) != 4 || r.rank(map->output()) != 4)
    return nullptr;
  const Shape& from = r[map->inputs[0]].shape;
  const Expr two = Expr::integer(2);
  const Expr doubling = Expr::fetch(0, r.dtype(map->inputs[0]),
                                    {Expr::index(0), Expr::index(1), Expr::index(2) / two, Expr::index(3) / two});
  return r[map->output()].shape == Shape{from[0], from[1], from[2] * 2, from[3] * 2} &&
                 to_string(map->as<Map>()->expr) == to_string(doubling)
             ? map
             : nullptr;
}

bool has_phases(Rewriter& r, const Node& node) {
  const auto* conv = node.as<Conv>();
  const auto keeps_size = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1 && axis.pad_before == 1 && axis.pad_after == 1;
  };
  return conv != nullptr && conv->groups == 1 && !node.is_scaled_product() && r[node.inputs[1]].constant &&
         std::ranges::all_of(conv->window, keeps_size) && doubling_before(r, node) != nullptr &&
         cpu::multiplications_of(r.graph(), node) >= kFewestProductsForPhases;
}

bool is_activation(const Rewriter& r, const Node* node) {
  return node != nullptr && node->as<Map>() && node->inputs.size() == 1 &&
         r[node->inputs[0]].shape == r[node->output()].shape && !mentions(node->as<Map>()->expr, Expr::Kind::kIndex) &&
         !mentions(node->as<Map>()->expr, Expr::Kind::kFetch);
}

/// The two taps along `axis` of the even outputs, or of the odd ones.
ValueId taps_of_phase(Rewriter& r, ValueId weights, int axis, int phase) {
  const auto tap = [&](int place) { return r.slice(weights, axis, place, 1); };
  const ValueId both = r.elementwise({tap(1), tap(phase == 0 ? 2 : 0)}, [](auto w) { return w[0] + w[1]; });
  return r.concat(phase == 0 ? std::vector{tap(0), both} : std::vector{both, tap(2)}, axis);
}

std::optional<ValueId> convolve_phases(Rewriter& r, const Node& node) {
  const Node* activation = is_activation(r, &node) && r.sole_reader(node.inputs[0]) ? &node : nullptr;
  const Node* conv = activation != nullptr ? r.producer(node.inputs[0]) : &node;
  if (conv == nullptr || !has_phases(r, *conv) ||
      (activation == nullptr && is_activation(r, r.sole_reader(node.output()))))
    return std::nullopt;
  const Node& doubling = *doubling_before(r, *conv);
  r.absorb(doubling), r.absorb(*conv);
  const ValueId x = doubling.inputs[0], weights = r.cast(conv->inputs[1], computed_type(r.dtype(conv->inputs[1])));
  const Shape whole = r.shape(node.output()), shape = {whole[0], whole[1], r[x].shape[2], r[x].shape[3]};
  std::vector<ValueId> lines;
  for (int y = 0; y < 2; ++y) {
    std::vector<ValueId> pixels;
    for (int phase = 0; phase < 2; ++phase) {
      std::vector<ValueId> inputs = conv->inputs;
      inputs[0] = x, inputs[1] = taps_of_phase(r, taps_of_phase(r, weights, 2, y), 3, phase);
      ValueId part =
          r.add(Conv{{{2, 1, 1, 1 - y, y}, {2, 1, 1, 1 - phase, phase}}}, inputs, r.dtype(conv->output()), shape);
      if (activation != nullptr) part = r.add(activation->op, {part}, r.dtype(node.output()), shape);
      pixels.push_back(r.reshape(r.transpose(part, {0, 2, 3, 1}), {shape[0], shape[2], 1, shape[3], 1, shape[1]}));
    }
    lines.push_back(r.concat(pixels, 4));
  }
  return r.transpose(r.reshape(r.concat(lines, 2), {whole[0], whole[2], whole[3], whole[1]}), {0, 3, 1, 2});
}

}  // namespace

void fold_upsampling(Graph& graph) { Rewriter::apply(graph, convolve_phases); }

}  // namespace tenon
