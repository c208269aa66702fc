#include "cpu/compute.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/parallel.h"

namespace tenon::cpu {

void parallel_pieces(int64_t count, int64_t item_cost, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kPieceCost = 32768;
  const int64_t length = ceil_div(kPieceCost, std::max<int64_t>(item_cost, 1));
  parallel_for(ceil_div(count, length),
               [&](int64_t piece) { body(piece * length, std::min(length, count - piece * length)); });
}

DType working_type(DType stored) {
  return is_float(stored) || stored == DType::kU64 ? computed_type(stored) : DType::kI64;
}

}  // namespace tenon::cpu
