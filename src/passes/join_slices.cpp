// concat(..., x[a:b], x[b:c], ...) -> concat(..., x[a:c], ...)
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// A run of a concatenation's inputs.
struct Part {
  ValueId first;
  const Node* slice;  ///< What makes `first`, if that is a slice.
  Dim size;
};

bool continues(const Part& part, const Node* next, int axis) {
  if (part.slice == nullptr || next == nullptr || part.slice->inputs != next->inputs) return false;
  Slice expected = *part.slice->as<Slice>();
  expected.starts[axis] = expected.starts[axis] + part.size * expected.steps[axis];
  return expected.starts == next->as<Slice>()->starts && expected.steps == next->as<Slice>()->steps;
}

std::optional<ValueId> join_parts(Rewriter& r, const Node& node) {
  if (!node.as<Concat>()) return std::nullopt;
  const int axis = node.as<Concat>()->axis;
  std::vector<Part> parts;
  for (const ValueId id : node.inputs) {
    const Node* slice = r.made_by<Slice>(id);
    if (parts.empty() || !continues(parts.back(), slice, axis)) parts.push_back({id, slice, 0});
    parts.back().size = parts.back().size + r[id].shape[axis];
  }
  if (parts.size() == node.inputs.size()) return std::nullopt;

  std::vector<ValueId> inputs;
  for (const Part& part : parts) {
    Shape shape = r.shape(part.first);
    const bool grew = shape[axis] != part.size;
    shape[axis] = part.size;
    inputs.push_back(grew ? r.add(part.slice->op, part.slice->inputs, r.dtype(part.first), shape) : part.first);
  }
  return r.concat(inputs, axis);
}

}  // namespace

void join_slices(Graph& graph) { Rewriter::apply(graph, join_parts); }

}  // namespace tenon
