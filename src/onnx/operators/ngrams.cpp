// Counting n-grams of integer tokens.
#include <algorithm>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

/// How often each of `grams`, [count, length], is in each row of `tokens`: [rows, count].
ValueId count_grams(Lowering& n, ValueId tokens, ValueId grams, int64_t length, int64_t most_skipped) {
  const Shape from = n.shape(tokens);
  const Dim count = n.shape(grams)[0];
  const int64_t strides = length == 1 ? 1 : std::min(most_skipped, from[1].max() / (length - 1)) + 1;
  const Expr place = Expr::index(3) + (Expr::index(2) + Expr::integer(1)) * Expr::index(4);
  const Expr token = cast(Expr::fetch(0, n.dtype(tokens), {Expr::index(0), place}), DType::kI64);
  const Expr matches =
      (place < Expr::size(from[1])) & equal(token, Expr::fetch(1, DType::kI64, {Expr::index(1), Expr::index(4)}));
  const ValueId items = n.map({tokens, grams}, DType::kBool, {from[0], count, strides, from[1], length}, matches);
  const ValueId found = n.cast(n.reduce(items, Reduction::kMin, {4}), DType::kI32);
  return n.reshape(n.reduce(found, Reduction::kSum, {2, 3}), {from[0], count});
}

/// `counts`, of the n-grams from `first` on, as the mode asks. A weight goes by the place in the pool, as the
/// specification and ONNX Runtime have it; ONNX's Python reference goes by the place in the output.
ValueId weigh(Lowering& n, ValueId counts, const std::string& mode, std::span<const double> weights, int64_t first) {
  const ValueId y = n.elementwise(
      {counts}, [&](Exprs e) { return cast(mode == "IDF" ? min(e[0], e[0].like(1)) : e[0], DType::kF32); });
  if (mode == "TF" || weights.empty()) return y;
  const int64_t count = n.shape(counts)[1].constant();
  return combine(n, ScalarOp::kMultiply, y,
                 n.constant(tensor_from_doubles(DType::kF32, {count}, weights.subspan(first, count))));
}

/// [rows, size]: the weighted counts of the pool's n-grams, each at its place in the output.
ValueId count_pool(Lowering& n, ValueId tokens, const Integers& places, int64_t size) {
  const auto pool = n.required<Integers>("pool_int64s");
  auto starts = n.required<Integers>("ngram_counts");
  starts.push_back(std::ssize(pool));
  require(starts[0] >= 0 && std::ranges::is_sorted(starts), "ngram_counts must be ascending places in the pool");
  const auto shortest = n.required<int64_t>("min_gram_length"), longest = n.required<int64_t>("max_gram_length");
  const auto most_skipped = n.required<int64_t>("max_skip_count");
  require(shortest >= 1 && shortest <= longest && most_skipped >= 0,
          "its gram lengths or max_skip_count are out of range");
  const std::string mode = n.choice("mode", {"TF", "IDF", "TFIDF"});
  const std::vector<double> weights = n.attribute<std::vector<double>>("weights").value_or(std::vector<double>());
  require(weights.empty() || weights.size() == places.size(), "it has {} weights for {} n-grams", weights.size(),
          places.size());
  ValueId counts = filled(n, DType::kF32, {n.shape(tokens)[0], size}, 0);
  int64_t first = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const auto items = std::span(pool).subspan(starts[length - 1], starts[length] - starts[length - 1]);
    const int64_t count = std::ssize(items) / length;
    require(count * length == std::ssize(items) && first + count <= std::ssize(places),
            "its {}-grams do not fit ngram_counts and ngram_indexes", length);
    if (count > 0 && length >= shortest && length <= longest) {
      const ValueId grams = n.constant(tensor_from_integers(DType::kI64, {count, length}, items));
      const ValueId to =
          n.constant(tensor_from_integers(DType::kI64, {1, count}, std::span(places).subspan(first, count)));
      counts =
          n.scatter(counts, to, weigh(n, count_grams(n, tokens, grams, length, most_skipped), mode, weights, first),
                    {.axis = 1, .reduction = Reduction::kSum});
    }
    first += count;
  }
  return counts;
}

void lower_tf_idf_vectorizer(Lowering& n) {
  const ValueId x = n.input(0);
  Shape shape = shape_of_rank(n, x, 1, 2);
  require(is_integer(n.dtype(x)), "its input is {}, but must hold integers", name_of(n.dtype(x)));
  const auto places = n.required<Integers>("ngram_indexes");
  require(!places.empty() && std::ranges::min(places) >= 0 && std::ranges::max(places) < INT32_MAX,
          "ngram_indexes must hold places from 0 to 2^31 - 2");
  const int64_t size = std::ranges::max(places) + 1;
  const ValueId y = count_pool(n, with_rank(n, x, 2), places, size);
  shape.back() = size;
  n.set_output(n.reshape(y, shape));
}

}  // namespace

Operators ngram_operators() {
  static constexpr Operator kRows[] = {
      {"TfIdfVectorizer", 9, lower_tf_idf_vectorizer,
       "Integers only. Each n-gram is compared at every place of the input."},
  };
  return kRows;
}

}  // namespace tenon::onnx
