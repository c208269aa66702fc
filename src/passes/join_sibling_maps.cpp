// concat(f(x), g(x), ...) -> concat(reshape(one map that gives f or g along a new axis), ...)
//
// The maps have one shape and read the same tensors, or slices of them, as do those that decode the centre and the size
// of a box. Maps that only they read are merged in.
#include <algorithm>
#include <map>
#include <set>

#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// Each element works out what every sibling would give, so they must be few and short.
constexpr size_t kMostJoinedMaps = 4, kMostJoinedSteps = 48, kMostJoinedInputs = 12;

const Node* plain_map(const Rewriter& r, ValueId id, const Value& like) {
  const Node* const map = r.made_by<Map>(id);
  if (map == nullptr || r.is_output(id) || r[id].shape != like.shape || r.dtype(id) != like.dtype) return nullptr;
  const Expr& expr = map->as<Map>()->expr;
  return mentions(expr, Expr::Kind::kIndex) || mentions(expr, Expr::Kind::kFetch) ? nullptr : map;
}

/// The computed tensors that a map reads, behind any slice.
std::set<ValueId> sources_of(const Rewriter& r, const Node& map) {
  std::set<ValueId> sources;
  for (const ValueId id : map.inputs)
    if (const Node* slice = r.made_by<Slice>(id); !r[id].constant) sources.insert(slice ? slice->inputs[0] : id);
  return sources;
}

class SiblingJoiner {
 public:
  SiblingJoiner(Rewriter& rewriter, int axis, std::span<const ValueId> parts)
      : r_(rewriter), axis_(axis), parts_(parts) {
    for (const ValueId part : parts) members_.insert(r_.producer(part));
    const std::set<const Node*> siblings = members_;
    const auto is_sibling = [&](const Node* reader) { return siblings.contains(reader); };
    for (const Node* sibling : siblings)
      for (const ValueId id : sibling->inputs)
        if (const Node* map = plain_map(r_, id, r_[parts[0]]); map && std::ranges::all_of(r_.readers(id), is_sibling))
          members_.insert(map);
  }

  std::optional<ValueId> join() {
    Expr chosen = formula_of(parts_[0]);
    for (int64_t i = 1; i < std::ssize(parts_); ++i)
      chosen = select(Expr::index(axis_) < Expr::integer(i), chosen, formula_of(parts_[i]));
    if (to_tape(chosen).size() > kMostJoinedSteps || inputs_.size() > kMostJoinedInputs) return std::nullopt;
    for (const Node* member : members_) r_.absorb(*member);
    for (ValueId& id : inputs_) id = r_.reshape(id, with_new_axis(id, 1));
    const auto count = std::ssize(parts_);
    const ValueId stack = r_.add(Map{chosen}, inputs_, r_.dtype(parts_[0]), with_new_axis(parts_[0], count));
    Shape joined = r_.shape(parts_[0]);
    joined[axis_] = joined[axis_] * count;
    return r_.reshape(stack, joined);
  }

 private:
  Shape with_new_axis(ValueId id, int64_t size) const {
    Shape shape = r_.shape(id);
    shape.insert(shape.begin() + axis_, size);
    return shape;
  }

  Expr formula_of(ValueId id) {
    if (const Node* map = r_.producer(id); members_.contains(map))
      return rewrite(map->as<Map>()->expr, [&](const Expr& part) {
        return part->kind == Expr::Kind::kInput ? formula_of(map->inputs[part->index]) : part;
      });
    if (std::ranges::count(inputs_, id) == 0) inputs_.push_back(id);
    return Expr::input(static_cast<int>(std::ranges::find(inputs_, id) - inputs_.begin()), r_.dtype(id));
  }

  Rewriter& r_;
  int axis_;
  std::span<const ValueId> parts_;
  std::set<const Node*> members_;
  std::vector<ValueId> inputs_;
};

/// How many of the first parts are siblings.
size_t count_siblings(const Rewriter& r, std::span<const ValueId> parts) {
  const Value& like = r[parts[0]];
  if (!is_float(like.dtype) || is_8_bit_number(like.dtype) || like.rank() == kMaxRank) return 0;
  std::set<ValueId> shared;
  size_t count = 0;
  for (; count < std::min(parts.size(), kMostJoinedMaps); ++count) {
    const Node* const map = r.sole_reader(parts[count]) ? plain_map(r, parts[count], like) : nullptr;
    if (map == nullptr) break;
    if (count == 0) shared = sources_of(r, *map);
    if (shared.empty() || sources_of(r, *map) != shared) break;
  }
  return count;
}

std::optional<ValueId> join_in_concat(Rewriter& r, const Node& node) {
  if (!node.as<Concat>()) return std::nullopt;
  const int axis = node.as<Concat>()->axis;
  std::vector<ValueId> parts;
  for (std::span<const ValueId> rest = node.inputs; !rest.empty();) {
    const size_t count = count_siblings(r, rest);
    const std::optional<ValueId> joined = count > 1 ? SiblingJoiner(r, axis, rest.first(count)).join() : std::nullopt;
    parts.push_back(joined.value_or(rest[0]));
    rest = rest.subspan(joined ? count : 1);
  }
  if (parts.size() == node.inputs.size()) return std::nullopt;
  return parts.size() == 1 ? parts[0] : r.concat(parts, axis);
}

}  // namespace

bool join_sibling_maps(Graph& graph) { return Rewriter::apply(graph, join_in_concat); }

}  // namespace tenon
