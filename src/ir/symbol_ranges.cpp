#include "ir/symbol_ranges.h"

namespace tenon {

Graph with_range(Graph graph, const Symbol& symbol) {
  graph.symbols[symbol.index] = symbol;
  const auto renew = [&](Dim& size) {
    if (!size.is_constant()) size = Dim::from_postfix(size.to_postfix(), graph.symbols);
  };
  const auto renew_window = [&](Window& window) {
    for (WindowAxis& axis : window) renew(axis.pad_before), renew(axis.pad_after);
  };
  for (Value& value : graph.values)
    for (Dim& size : value.shape) renew(size);
  for (Node& node : graph.nodes) {
    if (auto* conv = node.as<Conv>()) renew_window(conv->window);
    if (auto* pool = node.as<Pool>()) renew_window(pool->window);
    if (auto* derive = node.as<Derive>()) renew(derive->value);
    if (auto* slice = node.as<Slice>())
      for (Dim& start : slice->starts) renew(start);
    if (auto* map = node.as<Map>())
      map->expr = rewrite(map->expr, [&](const Expr& part) {
        if (part->kind != Expr::Kind::kSize) return part;
        Dim size = part->size;
        renew(size);
        return Expr::size(size);
      });
  }
  return graph;
}

}  // namespace tenon
