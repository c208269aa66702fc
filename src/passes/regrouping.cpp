#include "passes/regrouping.h"

#include <algorithm>

namespace tenon {
namespace {

bool divides(const Dim& part, const Dim& whole) { return floor_div(whole, part) * part == whole; }

bool has_repeat(const std::vector<int>& axes) { return std::adjacent_find(axes.begin(), axes.end()) != axes.end(); }

}  // namespace

std::optional<Regrouping> Regrouping::of(const Shape& from, const Shape& to) {
  if (product(from).max() == 0) return std::nullopt;
  Regrouping result;
  Shape left = from, right = to;
  for (int i = 0, j = 0;;) {
    while (i < std::ssize(left) && left[i] == 1) ++i;
    while (j < std::ssize(right) && right[j] == 1) ++j;
    if (i == std::ssize(left) && j == std::ssize(right)) return result;
    if (i == std::ssize(left) || j == std::ssize(right) || std::ssize(result.fine) == kMaxRank) return std::nullopt;
    const Dim part = left[i] == right[j] || divides(left[i], right[j]) ? left[i] : right[j];
    for (Dim* rest : {&left[i], &right[j]}) {
      if (*rest != part && !divides(part, *rest)) return std::nullopt;
      *rest = *rest == part ? 1 : floor_div(*rest, part);
    }
    result.fine.push_back(part);
    result.from.push_back(i);
    result.to.push_back(j);
  }
}

bool Regrouping::splits() const { return has_repeat(from); }
bool Regrouping::merges() const { return has_repeat(to); }

ValueId reshape_operand(Builder& builder, ValueId x, const Shape& from, const Shape& to) {
  const Shape own = builder.graph()[x].shape;
  if (from == to) return x;
  if (product(own) == 1) return builder.reshape(x, Shape(to.size(), 1));
  const std::optional<Regrouping> groups = own == from ? std::nullopt : Regrouping::of(from, to);
  if (!groups) return builder.reshape(builder.broadcast_to(x, from), to);

  Shape result(to.size(), 1), sparse = groups->fine, filled = groups->fine;
  for (size_t i = 0; i < sparse.size(); ++i) {
    if (own[groups->from[i]] == 1)
      sparse[i] = 1;
    else
      result[groups->to[i]] = to[groups->to[i]];
  }
  for (size_t i = 0; i < filled.size(); ++i)
    if (result[groups->to[i]] == 1) filled[i] = 1;
  return builder.reshape(builder.broadcast_to(builder.reshape(x, sparse), filled), result);
}

std::vector<int> inverse_of(const std::vector<int>& perm) {
  std::vector<int> inverse(perm.size());
  for (int axis = 0; axis < std::ssize(perm); ++axis) inverse[perm[axis]] = axis;
  return inverse;
}

}  // namespace tenon
