// attention(q, k, v, maps and views that make an element for every score) -> the same with one map, of its own
//
// The attention's kernel can then work the mask out as it goes. That serves a bias that is gathered (DeBERTa) or is a
// sum of small tensors (T5, SAM).
#include <algorithm>
#include <cstring>
#include <map>

#include "base/arithmetic.h"
#include "base/tensor.h"
#include "cpu/cpu.h"
#include "ir/few_queries.h"
#include "passes/gpu_passes.h"
#include "passes/view_positions.h"

namespace tenon {
namespace {

constexpr size_t kMostMaskSteps = 64, kMostMaskInputs = 8;
constexpr int kMostMaskMaps = 8;

bool repeats_along(const Tensor& tensor, int axis) {
  const int64_t count = tensor.shape()[axis];
  const int64_t inner = element_count(std::span(tensor.shape()).subspan(axis + 1)) * size_of(tensor.dtype());
  for (int64_t start = 0; start < static_cast<int64_t>(tensor.size_bytes()); start += count * inner)
    if (std::memcmp(tensor.data() + start, tensor.data() + start + inner, (count - 1) * inner) != 0) return false;
  return true;
}

class MaskInliner {
 public:
  MaskInliner(Rewriter& rewriter, Shape shape) : r_(rewriter), shape_(std::move(shape)) {}

  std::optional<ValueId> run(ValueId mask) {
    std::vector<Expr> position;
    position.reserve(shape_.size());
    for (int axis = 0; axis < 4; ++axis) position.push_back(shape_[axis] == 1 ? Expr::integer(0) : Expr::index(axis));
    const Expr formula = element(mask, position);
    // What other layers share is worth repeating only if it is made from much less.
    int64_t elements_read = 0;
    for (const ValueId id : inputs_) elements_read += product(r_[id].shape).typical();
    if (maps_ == 0 || inputs_.size() > kMostMaskInputs || to_tape(formula).size() > kMostMaskSteps ||
        (is_shared_ && 2 * elements_read > product(shape_).typical()))
      return std::nullopt;
    return r_.add(Map{formula}, inputs_, r_.dtype(mask), shape_);
  }

 private:
  Expr element(ValueId id, const std::vector<Expr>& position) {
    const auto [source, at] = behind_views(r_, id, position);
    const Node* map = r_.made_by<Map>(source);
    if (map == nullptr || maps_ == kMostMaskMaps || product(r_[source].shape) != product(shape_))
      return read(source, at);
    ++maps_;
    for (ValueId on_way = id;; on_way = r_.producer(on_way)->inputs[0]) {
      is_shared_ |= r_.sole_reader(on_way) == nullptr;
      if (on_way == source) break;
    }
    const std::vector<Expr>& here = at;
    r_.absorb(*map);
    return rewrite(map->as<Map>()->expr, [&](const Expr& part) {
      if (part->kind == Expr::Kind::kIndex) return here[part->index];
      if (part->kind == Expr::Kind::kFetch)
        return Expr::fetch(number_of(map->inputs[part->index]), part.type(), part->operands);
      if (part->kind != Expr::Kind::kInput) return part;
      const ValueId input = map->inputs[part->index];
      std::vector<Expr> own = here;
      for (size_t axis = 0; axis < own.size(); ++axis)
        if (r_[input].shape[axis] == 1) own[axis] = Expr::integer(0);
      return element(input, own);
    });
  }

  Expr read(ValueId id, std::vector<Expr> position) {
    const DType type = r_.dtype(id);
    if (r_[id].constant && r_[id].constant->count() > 0) id = compacted(id, position);
    const auto [aligned, is_aligned] = along_mask(id, position);
    return cast(
        is_aligned ? Expr::input(number_of(aligned), r_.dtype(id)) : Expr::fetch(number_of(id), r_.dtype(id), position),
        computed_type(type));
  }

  /// Exporters store a table of positions in 64 bits, and once for each head.
  ValueId compacted(ValueId id, std::vector<Expr>& position) {
    Graph part;
    Builder builder(part);
    const Tensor given = *r_[id].constant;
    ValueId table = builder.constant(given);
    for (int axis = 0; axis < given.rank(); ++axis)
      if (repeats_along(given, axis)) table = builder.slice(table, axis, 0, 1), position[axis] = Expr::integer(0);
    // Neighbouring keys should be neighbours.
    std::vector<int> order(given.rank());
    for (int axis = 0; axis < given.rank(); ++axis) order[axis] = axis;
    const auto rank_of = [&](int axis) {
      return position[axis]->kind == Expr::Kind::kIndex ? position[axis]->index : -1;
    };
    std::ranges::stable_sort(order, {}, rank_of);
    const std::vector<Expr> before = position;
    for (int axis = 0; axis < given.rank(); ++axis) position[axis] = before[order[axis]];
    builder.output("y", builder.transpose(table, order));
    const Tensor compact = cpu::run(part, {}).at("y");
    const auto is_short = [](int64_t number) { return number >= INT16_MIN && number <= INT16_MAX; };
    const bool narrows = compact.dtype() == DType::kI64 && std::ranges::all_of(compact.elements<int64_t>(), is_short);
    return r_.constant(narrows ? convert(compact, DType::kI16) : compact);
  }

  /// The tensor with the mask's rank, if each of its axes goes along the whole of one of the mask's, in their order.
  std::pair<ValueId, bool> along_mask(ValueId id, const std::vector<Expr>& position) {
    Shape shape(4, 1);
    int last = -1;
    for (int axis = 0; axis < r_.rank(id); ++axis) {
      if (r_[id].shape[axis] == 1) continue;
      const Expr& at = position[axis];
      if (at->kind != Expr::Kind::kIndex || at->index <= last || shape_[at->index] != r_[id].shape[axis])
        return {id, false};
      last = at->index, shape[last] = shape_[last];
    }
    if (r_[id].constant) return {r_.constant(r_[id].constant->reshaped(typical(shape))), true};
    return {r_.reshape(id, shape), true};
  }

  int number_of(ValueId id) {
    const int number = static_cast<int>(std::ranges::find(inputs_, id) - inputs_.begin());
    if (number == std::ssize(inputs_)) inputs_.push_back(id);
    return number;
  }

  Rewriter& r_;
  const Shape shape_;
  std::vector<ValueId> inputs_;
  int maps_ = 0;
  bool is_shared_ = false;
};

std::optional<ValueId> inline_mask(Rewriter& r, const Node& node) {
  if (!node.mask() || node.spans() || has_few_queries(r[node.inputs[0]].shape)) return std::nullopt;
  Shape scores = r.shape(node.output());
  scores[3] = r[node.inputs[1]].shape[2];
  if (r[*node.mask()].shape != scores) return std::nullopt;
  const std::optional<ValueId> mask = MaskInliner(r, scores).run(*node.mask());
  if (!mask) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  inputs[kMaskInput] = *mask;
  return r.add(node.op, inputs, r.dtype(node.output()), r.shape(node.output()));
}

}  // namespace

void inline_masks(Graph& graph) { Rewriter::apply(graph, inline_mask); }

}  // namespace tenon
