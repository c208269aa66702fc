// What a model takes and gives, as Triton must be told before any request has come.
#pragma once

#include "api/job.h"

namespace tenon::triton {

constexpr int64_t kUsualMaxBatch = 32;
constexpr int64_t kOpenSize = -1;

struct ServedPort {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;  ///< With the batch, and kOpenSize for each size that varies.
};

struct Interface {
  std::vector<ServedPort> inputs;
  std::vector<ServedPort> outputs;
  int64_t max_batch = 0;  ///< Zero if requests are not joined.
  std::string why_no_batches;
  /// For a model whose only open size is the batch: the ranges that let it be built once.
  ShapeRanges shapes;
};

/// Needs no GPU. Without a `max_batch`, requests are joined if that provably changes no answer. With one, the user has
/// vouched for that, and it throws kInvalidArgument if the model takes no such batch.
Interface describe_interface(const BuildJob& job, std::optional<int64_t> max_batch);

}  // namespace tenon::triton
