// f(view(p), view(p) with its pairs swapped, tables) -> view(map(p)), where p is a matrix product
//
// The one map turns the columns of the queries and the keys, and passes the others on. It is spelt as ir/partners.h has
// it, so that it becomes the product's epilogue.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/hash.h"
#include "base/tensor.h"
#include "ir/partners.h"
#include "passes/editing.h"
#include "passes/gpu_passes.h"
#include "passes/rotary_regions.h"

namespace tenon {
namespace {

Expr remainder_of(const Expr& place, int64_t period) {
  return apply(ScalarOp::kRemainder, place, Expr::integer(period));
}

Expr is_within(const RotaryRegion& region, int rank) {
  const Expr column = Expr::index(rank - 1);
  Expr inside = column < Expr::integer(region.end_column);
  if (region.first_column > 0) inside = inside & (Expr::integer(region.first_column) <= column);
  if (region.first_token > 0) inside = inside & (Expr::integer(region.first_token) <= Expr::index(rank - 2));
  if (region.length == region.period) return inside;
  const Expr shifted = column + Expr::integer(region.period - region.first_column % region.period);
  return inside & (remainder_of(shifted, region.period) < Expr::integer(region.length));
}

/// Sines and cosines lose no more in float16 than their results will.
bool is_small_constant(const Value& value) {
  return value.constant && value.dtype == DType::kF32 &&
         std::ranges::all_of(value.constant->elements<float>(), [](float element) { return std::abs(element) <= 2; });
}

class Rotator {
 public:
  explicit Rotator(const Precisions& precisions) : precisions_(precisions) {}

  std::optional<ValueId> operator()(Rewriter& r, const Node& node) {
    if (const auto done = turned_.find(&node); done != turned_.end()) return done->second;
    if (!node.as<MatMul>() || !has_one_fixed_matrix(r, node)) return std::nullopt;
    const std::vector<RotaryRegion> regions = find_rotary_regions(r, node);
    if (regions.empty()) return std::nullopt;

    const Shape shape = r.shape(node.output());
    const DType dtype = r.dtype(node.output());
    std::vector<ValueId> inputs = {r.add(node.op, node.inputs, dtype, shape)};
    r.graph().nodes.back().origins = node.origins;
    std::vector<std::string> origins;
    Expr all = Expr::input(0, dtype);
    for (const RotaryRegion& region : regions) {
      all = select(is_within(region, r.rank(node.output())), formula_of(r, node, region, inputs), all);
      turned_[region.map] = region.map->inputs[region.own];
      merge_origins(origins, region.map->origins);
    }
    const ValueId result = r.add(Map{all}, inputs, dtype, shape);
    r.graph().nodes.back().origins = origins;
    return result;
  }

 private:
  /// The region's map, at a position of the product. It adds the tables that it reads to `inputs`.
  Expr formula_of(Rewriter& r, const Node& product, const RotaryRegion& region, std::vector<ValueId>& inputs) {
    const int rank = r.rank(product.output());
    return rewrite(region.map->as<Map>()->expr, [&](const Expr& part) {
      if (part->kind != Expr::Kind::kInput) return part;
      if (part->index == region.own) return Expr::input(0, part.type());
      if (part->index == region.swapped) return partner_column(0, part.type(), rank, {region.distance});
      const ValueId id = region.map->inputs[part->index];
      if (r[id].constant && r[id].constant->count() == 2 && r[id].shape[region.pair_axis] == 2 &&
          is_float(part.type())) {
        const std::vector<double> signs = to_doubles(*r[id].constant);
        return select(remainder_of(Expr::index(rank - 1), 2 * region.distance) < Expr::integer(region.distance),
                      part.like(signs[0]), part.like(signs[1]));
      }
      const ValueId table = table_of(r, product, region, id);
      const int index = static_cast<int>(std::ranges::find(inputs, table) - inputs.begin());
      if (index == std::ssize(inputs)) inputs.push_back(table);
      return repeating_column(index, r.dtype(table), rank, region.period);
    });
  }

  /// One of the map's inputs, laid out along the product's rows and one period of its columns.
  ValueId table_of(Rewriter& r, const Node& product, const RotaryRegion& region, ValueId given) {
    const int last = r.rank(product.output()) - 1;
    Shape shape(last + 1, 1);
    shape[last] = region.period;
    std::vector<Expr> position;
    for (int axis = 0; axis < r.rank(given); ++axis) {
      const int along = region.product_axes[axis];
      if (r[given].shape[axis] == 1) {
        position.push_back(Expr::integer(0));
      } else if (along == last) {
        const Expr column = Expr::index(last) - Expr::integer(region.first_column % region.period);
        position.push_back(
            remainder_of(column / Expr::size(region.view.strides[axis]), r[given].shape[axis].constant()));
      } else {
        shape[along] = r[product.output()].shape[along];
        position.push_back(Expr::index(along) - Expr::integer(along == last - 1 ? region.first_token : 0));
      }
    }
    const auto [source, at] = behind_views(r, given, position);
    const Value value = r[source];
    const bool narrows = multiply_for(r.graph(), product, precisions_.of(region.map->origins)) == Multiply::kF16 &&
                         is_small_constant(value);
    const DType dtype = narrows ? DType::kF16 : value.dtype;
    const Expr element = Expr::fetch(0, value.dtype, at);
    // Exporters give each layer, and the queries and the keys, copies of one constant.
    const std::string content =
        value.constant
            ? content_key({reinterpret_cast<const char*>(value.constant->data()), value.constant->size_bytes()})
            : std::to_string(source);
    const auto [known, is_new] = tables_.try_emplace(format("{} {} {} {} {}", content, to_string(value.shape),
                                                            to_string(element), name_of(dtype), to_string(shape)));
    if (is_new) {
      known->second = r.add(Map{element}, {source}, dtype, shape);
      r.graph().nodes.back().origins = region.map->origins;
    }
    return known->second;
  }

  const Precisions& precisions_;
  std::map<const Node*, ValueId> turned_;  ///< By each region's map, the view that now holds its result.
  std::map<std::string, ValueId> tables_;
};

bool is_part_of_rotated(Rewriter& r, ValueId id) {
  const Node* map = r.made_by<Map>(behind_views(r, id, std::vector(r.rank(id), Expr::integer(0))).source);
  if (map == nullptr || map->inputs.empty() || !r.made_by<MatMul>(map->inputs[0])) return false;
  const Shape& all = r[map->output()].shape;
  return !has_few_rows(all) && product(r[id].shape) != product(all) && partners_in(r.graph(), *map, map->inputs[0]);
}

std::optional<ValueId> copy_from_rotated(Rewriter& r, const Node& node) {
  const auto copied = [&](ValueId id) {
    return r.add(Map{Expr::input(0, r.dtype(id))}, {id}, r.dtype(id), r.shape(id));
  };
  if (is_view(node) && r.is_output(node.output()) && is_part_of_rotated(r, node.output()))
    return copied(r.repeat_view(node, node.inputs[0]));
  if (!node.as<Concat>()) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  for (ValueId& id : inputs)
    if (is_part_of_rotated(r, id)) id = copied(id);
  return inputs == node.inputs ? std::nullopt : std::optional(r.concat(inputs, node.as<Concat>()->axis));
}

}  // namespace

bool rotate_in_products(Graph& graph, const Precisions& precisions) {
  return Rewriter::apply(graph, Rotator(precisions));
}

void copy_rotated_parts(Graph& graph) { Rewriter::apply(graph, copy_from_rotated); }

}  // namespace tenon
