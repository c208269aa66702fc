#include "onnx/size_table.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/size_faults.h"
#include "cpu/cpu.h"

namespace tenon::onnx {
namespace {

using Column = std::span<const int64_t>;

/// floor((a * size + b) / c), if that takes each of `from` to its entry of `to`.
std::optional<Dim> line_through(const Dim& size, Column from, Column to) {
  constexpr int64_t kLargestDivisor = 1024, kLargestEntry = int64_t{1} << 24;
  const auto is_large = [](int64_t x) { return x < -kLargestEntry || x > kLargestEntry; };
  if (std::ranges::any_of(from, is_large) || std::ranges::any_of(to, is_large)) return std::nullopt;
  const auto [first, last] = std::ranges::minmax_element(from);
  if (*first == *last) return std::nullopt;
  const double slope =
      static_cast<double>(to[last - from.begin()] - to[first - from.begin()]) / static_cast<double>(*last - *first);
  for (int64_t c = 1; c <= kLargestDivisor; ++c) {
    const int64_t a = std::llround(slope * static_cast<double>(c));
    int64_t low = INT64_MIN, high = INT64_MAX;
    for (size_t i = 0; i < from.size() && low <= high; ++i) {
      low = std::max(low, c * to[i] - a * from[i]);
      high = std::min(high, c * to[i] - a * from[i] + c - 1);
    }
    if (low <= high) return floor_div(size * a + std::clamp<int64_t>(0, low, high), c);
  }
  return std::nullopt;
}

/// For each size, its value at the typical symbols and then at every combination of them. Empty if there are too many.
std::vector<Tensor> columns_of(const Shape& sizes, std::span<const Symbol> symbols) {
  constexpr int64_t kMostRows = int64_t{1} << 21;
  std::set<int> used;
  for (const Dim& size : sizes)
    for (const int symbol : symbols_in(size)) used.insert(symbol);
  int64_t rows = 1;
  for (const int symbol : used) {
    if (symbols[symbol].max - symbols[symbol].min >= kMostRows / rows) return {};
    rows *= symbols[symbol].max - symbols[symbol].min + 1;
  }
  std::vector<Tensor> columns;
  std::vector<int64_t> values(symbols.size());
  for (const int symbol : used) values[symbol] = symbols[symbol].min;
  for (const Dim& size : sizes) {
    const std::span<int64_t> column = columns.emplace_back(DType::kI64, std::vector{rows + 1}).elements<int64_t>();
    column[0] = size.typical();
    for (int64_t& entry : column.subspan(1)) {
      entry = size.evaluate(values);
      for (const int symbol : used) {
        if (++values[symbol] <= symbols[symbol].max) break;
        values[symbol] = symbols[symbol].min;
      }
    }
  }
  return columns;
}

}  // namespace

std::optional<SizeTable> tabulate(const Expr& expr, std::span<const Symbol> symbols) {
  Shape sizes;
  const Expr over_columns = rewrite(expr, [&](const Expr& part) {
    if (part->kind != Expr::Kind::kSize) return part;
    if (std::ranges::count(sizes, part->size) == 0) sizes.push_back(part->size);
    return Expr::input(static_cast<int>(std::ranges::find(sizes, part->size) - sizes.begin()), DType::kI64);
  });
  const std::vector<Tensor> columns = columns_of(sizes, symbols);
  if (columns.empty()) return std::nullopt;

  Graph graph;
  tenon::Node node = {Map{over_columns}, {}, {graph.add_value(DType::kI64, {columns[0].count()})}};
  for (const Tensor& column : columns) node.inputs.push_back(graph.add_constant(column));
  const std::vector<int64_t> results = to_integers(cpu::run_node(graph, node, columns, {}).front());
  SizeTable table = {std::ranges::min(results), results[0], std::ranges::max(results)};
  if (table.least == table.most) table.exactly = table.least;
  for (size_t i = 0; i < sizes.size() && !table.exactly; ++i)
    table.exactly = line_through(sizes[i], columns[i].elements<int64_t>(), results);
  return table;
}

}  // namespace tenon::onnx
