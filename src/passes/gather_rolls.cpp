// concat(x[k:], x[:k]) -> a map that fetches from x, where a chain of such rolls would be two copies for each
#include <algorithm>

#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

struct Roll {
  ValueId source;
  int axis;
  Dim start;
};

std::optional<Roll> roll_of(const Rewriter& r, const Node* node) {
  if (node == nullptr || !node->as<Concat>() || node->inputs.size() != 2) return std::nullopt;
  const Node *tail = r.made_by<Slice>(node->inputs[0]), *head = r.made_by<Slice>(node->inputs[1]);
  if (tail == nullptr || head == nullptr || tail->inputs != head->inputs) return std::nullopt;
  const int axis = node->as<Concat>()->axis;
  const Shape& shape = r[node->output()].shape;
  Roll roll = {tail->inputs[0], axis, r[head->output()].shape[axis]};
  const auto starts_at = [&](const Node& part, const Dim& start) {
    Shape starts(shape.size(), 0);
    starts[axis] = start;
    const Slice& slice = *part.as<Slice>();
    return slice.starts == starts && std::ranges::count(slice.steps, 1) == std::ssize(shape);
  };
  if (r[roll.source].shape != shape || !starts_at(*tail, roll.start) || !starts_at(*head, 0)) return std::nullopt;
  return roll;
}

std::optional<ValueId> gather_roll(Rewriter& r, const Node& node) {
  if (!roll_of(r, &node)) return std::nullopt;
  ValueId source = node.output();
  const Shape shape = r.shape(source);
  // The last roll of a chain stands for all.
  for (const Node* slice : r.readers(source))
    if (const std::optional<Roll> next = roll_of(r, r.sole_reader(slice->output())); next && next->source == source)
      return std::nullopt;

  std::vector<Expr> position;
  position.reserve(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) position.push_back(Expr::index(axis));
  std::vector<bool> rolled(shape.size());
  for (auto roll = roll_of(r, &node); roll && !rolled[roll->axis]; roll = roll_of(r, r.producer(source))) {
    const Expr moved = position[roll->axis] + Expr::size(roll->start), size = Expr::size(shape[roll->axis]);
    position[roll->axis] = select(moved < size, moved, moved - size);
    rolled[roll->axis] = true;
    r.absorb(*r.producer(source));
    source = roll->source;
  }
  return r.add(Map{Expr::fetch(0, r.dtype(source), position)}, {source}, r.dtype(source), shape);
}

}  // namespace

void gather_rolls(Graph& graph) { Rewriter::apply(graph, gather_roll); }

}  // namespace tenon
