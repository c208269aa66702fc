#include "onnx/operators/einsum.h"

#include <algorithm>
#include <cctype>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

/// One letter per axis. The axes that an ellipsis stands for get the codes 1, 2, ... from the right.
using Labels = std::string;

struct Term {
  ValueId value = 0;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// The distinct labels that pass the test, in order.
template <class Test>
Labels labels_where(const Labels& labels, Test test) {
  Labels kept;
  for (const char label : labels)
    if (!has(kept, label) && test(label)) kept += label;
  return kept;
}

Labels parse_labels(std::string text, int ellipsis_rank) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  for (const unsigned char c : text)
    require(c < 0x80 && std::isalpha(c), "the equation has {} where a letter should be", quote(std::string(1, c)));
  if (dots != std::string::npos)
    for (int code = 1; code <= ellipsis_rank; ++code) text.insert(dots, 1, static_cast<char>(code));
  return text;
}

Shape sizes_of(Lowering& n, const Term& term, const Labels& labels) {
  Shape sizes;
  for (const char label : labels) sizes.push_back(n.shape(term.value)[term.labels.find(label)]);
  return sizes;
}

/// Where a label is repeated, only the elements on that diagonal.
Term diagonal(Lowering& n, const Term& term) {
  const Labels distinct = labels_where(term.labels, [](char) { return true; });
  if (distinct == term.labels) return term;
  require(sizes_of(n, term, term.labels) == n.shape(term.value), "axes of one label differ in size in {}",
          to_string(n.shape(term.value)));
  std::vector<Expr> position;
  for (const char label : term.labels) position.push_back(Expr::index(static_cast<int>(distinct.find(label))));
  const DType dtype = n.dtype(term.value);
  return {n.map({term.value}, dtype, sizes_of(n, term, distinct), Expr::fetch(0, dtype, position)), distinct};
}

/// Sums over the labels that are not in `order`, and puts the others in that order.
ValueId arrange(Lowering& n, const Term& term, const Labels& order) {
  std::vector<int> summed, perm;
  for (size_t axis = 0; axis < term.labels.size(); ++axis)
    if (!has(order, term.labels[axis])) summed.push_back(static_cast<int>(axis));
  const Labels kept = labels_where(term.labels, [&](char label) { return has(order, label); });
  for (const char label : order) perm.push_back(static_cast<int>(kept.find(label)));
  if (summed.empty()) return n.transpose(term.value, perm);
  return n.transpose(drop_axes(n, n.reduce(term.value, Reduction::kSum, summed), summed), perm);
}

Term contract(Lowering& n, const Term& a, const Term& b, const Labels& needed) {
  const Labels batch = labels_where(a.labels, [&](char x) { return has(b.labels, x) && has(needed, x); });
  const Labels inner = labels_where(a.labels, [&](char x) { return has(b.labels, x) && !has(needed, x); });
  const Labels rows = labels_where(a.labels, [&](char x) { return !has(b.labels, x) && has(needed, x); });
  const Labels columns = labels_where(b.labels, [&](char x) { return !has(a.labels, x) && has(needed, x); });
  const Shape depth = broadcast_shapes(sizes_of(n, a, inner), sizes_of(n, b, inner));
  const Shape height = sizes_of(n, a, rows), width = sizes_of(n, b, columns);
  const auto matrix = [&](const Term& term, const Labels& order, const Shape& first, const Shape& second) {
    const Shape outer = sizes_of(n, term, batch);
    const ValueId full = n.broadcast_to(arrange(n, term, order), joined(outer, first, second));
    return n.reshape(full, joined(outer, {product(first), product(second)}));
  };
  const ValueId left = matrix(a, batch + rows + inner, height, depth);
  const ValueId y = n.matmul(left, matrix(b, batch + inner + columns, depth, width));
  return {n.reshape(y, joined(sub_shape(n.shape(y), 0, batch.size()), height, width)), batch + rows + columns};
}

}  // namespace

ValueId einsum(Lowering& n, std::string equation, const std::vector<ValueId>& operands) {
  constexpr size_t kMaxOperands = 256;
  require(operands.size() <= kMaxOperands, "it has more than {} inputs", kMaxOperands);
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",";
  require(std::count(rest.begin(), rest.end(), ',') == std::ssize(operands), "the equation {} does not have {} terms",
          quote(equation), operands.size());
  std::vector<Term> terms;
  Labels all;
  int ellipsis_rank = 0;
  for (const ValueId operand : operands) {
    const std::string text = rest.substr(0, rest.find(','));
    rest.erase(0, text.size() + 1);
    const int unnamed = n.rank(operand) - static_cast<int>(parse_labels(text, 0).size());
    const Labels labels = parse_labels(text, unnamed);
    require(std::ssize(labels) == n.rank(operand), "the term {} does not fit the shape {}", quote(text),
            to_string(n.shape(operand)));
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    all += labels;
    terms.push_back(diagonal(n, {operand, labels}));
  }

  Labels once = labels_where(all, [&](char x) { return x > kMaxRank && std::count(all.begin(), all.end(), x) == 1; });
  std::sort(once.begin(), once.end());
  const Labels output =
      parse_labels(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), ellipsis_rank);
  require(labels_where(output, [&](char x) { return has(all, x); }) == output,
          "the output of {} repeats a label, or has one that no input has", quote(equation));

  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = output;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(n, result, terms[i], needed);
  }
  return arrange(n, result, output);
}

}  // namespace tenon::onnx
