#include "perception/detection/final_table.h"

#include <algorithm>

namespace tenon {
namespace {

class FinalTable {
 public:
  FinalTable(Builder& builder, const Head& head, ImageSize input, const Dim& batch)
      : builder_(builder), head_(head), input_(input), batch_(batch) {}

  ValueId of_queries() {
    for (const Port& port : head_.candidates)
      inputs_.push_back(builder_.input(port.name, port.dtype, {batch_, port.shape[1], port.shape[2]}));
    const Dim queries = head_.candidates[0].shape[1];
    const bool is_one_table = inputs_.size() == 1;
    if (is_one_table && head_.candidates[0].shape[2] == kRowStart)
      return table(queries, corner(place_), at(0, {image_, place_, Expr::integer(4)}),
                   at(0, {image_, place_, Expr::integer(5)}));
    if (head_.layout == HeadLayout::kRtDetr && !is_one_table) {
      // Each class of each query is a candidate of its own.
      const Expr classes = Expr::integer(head_.classes), query = place_ / classes, its_class = place_ - query * classes;
      return table(queries * head_.classes, corner(query), apply(ScalarOp::kSigmoid, at(1, {image_, query, its_class})),
                   its_class);
    }
    const ValueId scores =
        is_one_table ? builder_.slice(inputs_[0], 2, 4, head_.classes)
                     : builder_.slice(builder_.softmax(builder_.cast(inputs_[1], DType::kF32), 2), 2, 0, head_.classes);
    inputs_ = {inputs_[0], scores, builder_.sort(scores, {.axis = 2, .descending = true}, 1)};
    const Expr best = Expr::fetch(2, DType::kI64, {image_, place_, Expr::integer(0)});
    return table(queries, corner(place_), at(1, {image_, place_, best}), best);
  }

  ValueId of_lists() {
    const bool has_batch = head_.candidates[0].shape.size() == 3;
    std::vector<Dim> counts;
    for (const Port& port : head_.candidates) {
      Shape shape = port.shape;
      if (has_batch) shape[0] = batch_;
      Dim& count = shape[has_batch ? 1 : 0];
      if (!count.is_constant()) count = builder_.symbol(format("count{}", counts.size()), 0, count.max(), count.max());
      counts.push_back(count);
      inputs_.push_back(builder_.input(port.name, port.dtype, shape));
    }
    const auto listed = [&](int input, std::vector<Expr> position) {
      if (has_batch) position.insert(position.begin(), image_);
      return at(input, std::move(position));
    };
    const Expr score = inputs_.size() == 3 ? listed(2, {place_}) : listed(0, {place_, Expr::integer(4)});
    // The table has a fixed size, and its unused places a score that never passes.
    return table(std::max<int64_t>(counts[0].max(), 1), listed(0, {place_, column_}),
                 select(place_ < Expr::size(counts[0]), score, score.like(-1)), listed(1, {place_}));
  }

 private:
  Expr at(int input, std::vector<Expr> position) {
    return cast(Expr::fetch(input, builder_.graph()[inputs_[input]].dtype, std::move(position)), DType::kF32);
  }

  /// From the first input's centres and sizes, which are shares of the image.
  Expr corner(const Expr& query) {
    const Expr axis = column_ & Expr::integer(1), centre = at(0, {image_, query, axis});
    const Expr half = at(0, {image_, query, axis + Expr::integer(2)}) * centre.like(0.5);
    return select(column_ < Expr::integer(2), centre - half, centre + half) *
           select(axis < Expr::integer(1), centre.like(input_.width), centre.like(input_.height));
  }

  ValueId table(const Dim& count, const Expr& corners, const Expr& score, const Expr& its_class) {
    const Expr rest = select(column_ < Expr::integer(5), score, cast(its_class, DType::kF32));
    return builder_.add(Map{select(column_ < Expr::integer(4), corners, rest)}, inputs_, DType::kF32,
                        {batch_, count, kRowStart});
  }

  Builder& builder_;
  const Head& head_;
  ImageSize input_;
  const Dim& batch_;
  std::vector<ValueId> inputs_;  ///< Of the table's Map.
  Expr image_ = Expr::index(0), place_ = Expr::index(1), column_ = Expr::index(2);
};

}  // namespace

ValueId add_final_table(Builder& builder, const Head& head, ImageSize input, const Dim& batch) {
  FinalTable table(builder, head, input, batch);
  return head.layout == HeadLayout::kBoxes ? table.of_lists() : table.of_queries();
}

}  // namespace tenon
