// An attention of few queries and very many keys, as in a detector's decoder, would keep only a few blocks busy. Pieces
// of its keys therefore stand in as further heads, and a map weighs their results by their shares of the softmax.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "ir/few_queries.h"
#include "kernels/attention/attention.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int64_t kLeastKeys = 4096, kLeastKeysInPiece = 512, kMostPieces = 32, kQueriesInBlock = 128;

/// Zero where the attention should stay whole. One that divides the keys is preferred.
int64_t count_pieces(const Task& task, const Target& target) {
  const Shape& shape = task.output.shape;
  const Dim& keys = task.inputs[1].shape[2];
  if (task.mask || task.inputs[1].shape[1] != shape[1] || !keys.is_constant() || keys.constant() < kLeastKeys ||
      !shape[3].is_multiple_of(8) || !has_fixed_heads(task, 128) || std::get<Attention>(task.op).zero_masked_rows)
    return 0;
  const int64_t blocks = (shape[0] * shape[1]).typical() * ceil_div(shape[2].typical(), kQueriesInBlock);
  if (blocks == 0 || 2 * blocks > target.multiprocessors) return 0;
  const int64_t wanted =
      std::min({kMostPieces, keys.constant() / kLeastKeysInPiece, 4 * target.multiprocessors / blocks});
  for (int64_t pieces = wanted; 3 * pieces >= 2 * wanted; --pieces)
    if (keys.is_multiple_of(pieces)) return pieces;
  return wanted;
}

/// [heads, 1, rows, columns] -> [heads, pieces, length, columns], from the row `first` on.
View cut(View view, int64_t first, int64_t pieces, int64_t length) {
  view.offset = view.offset + view.strides[2] * first;
  view.shape[1] = pieces, view.shape[2] = length;
  view.strides[1] = view.strides[2] * length;
  return view;
}

/// For a map whose input `input` holds the pieces' results.
Expr weighted_mean(int input, const Shape& shape, int64_t pieces) {
  const Expr head = Expr::index(0) * Expr::size(shape[1]) + Expr::index(1);
  const auto element = [&](int64_t piece, const Expr& column) {
    return Expr::fetch(input, DType::kF32, {head, Expr::integer(piece), Expr::index(2), column});
  };
  const Expr log_column = Expr::size(shape[3]);
  Expr top = element(0, log_column), sum = top.like(0), total = sum;
  for (int64_t piece = 1; piece < pieces; ++piece) top = max(top, element(piece, log_column));
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const Expr share = apply(ScalarOp::kExp, element(piece, log_column) - top);
    // A piece whose scores are all -infinity has NaN for a result.
    const Expr is_empty = element(piece, log_column) <= top.like(-HUGE_VAL);
    sum = select(is_empty, sum, sum + share * element(piece, Expr::index(3)));
    total = total + share;
  }
  return sum / total;
}

}  // namespace

std::vector<Task> attention_subtasks(Task task, const Target& target, const Allocate& allocate) {
  if (has_few_queries(task.inputs[0].shape)) return few_query_subtasks(std::move(task), target, allocate);
  const int64_t pieces = count_pieces(task, target);
  if (pieces == 0) return {task};
  const Shape shape = task.output.shape;
  const Dim heads = shape[0] * shape[1];
  std::vector<View> operands;
  for (const View& input : task.inputs) {
    std::optional<View> by_head = reshaped(input, {heads, 1, input.shape[2], input.shape[3]});
    if (!by_head) return {task};
    operands.push_back(std::move(*by_head));
  }

  const int64_t keys = operands[1].shape[2].constant(), length = keys / pieces, rest = keys % pieces;
  const int64_t all_pieces = pieces + (rest > 0 ? 1 : 0);
  const Shape parts_shape = {heads, all_pieces, shape[2], shape[3] + kLogSumColumns};
  const View parts = allocate(DType::kF32, parts_shape, row_major_strides(parts_shape));
  std::vector<Task> subtasks;
  const auto attend = [&](int64_t first_piece, int64_t count, int64_t piece_keys) {
    View output = parts;
    output.shape[1] = count, output.offset = parts.strides[1] * first_piece;
    const int64_t first = first_piece * length;
    subtasks.push_back(
        {.op = task.op,
         .inputs = {broadcast(operands[0], {heads, count, shape[2], operands[0].shape[3]}),
                    cut(operands[1], first, count, piece_keys), cut(operands[2], first, count, piece_keys)},
         .epilogue = Expr::input(0, DType::kF32),
         .output = output,
         .gives_log_sums = true});
  };
  attend(0, pieces, length);
  if (rest > 0) attend(pieces, 1, rest);

  task.sides.push_back(parts);
  const Expr mean = weighted_mean(static_cast<int>(task.sides.size()), shape, all_pieces);
  subtasks.push_back(as_map(std::move(task), mean));
  return subtasks;
}

}  // namespace tenon
