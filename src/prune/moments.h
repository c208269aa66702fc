#pragma once

#include <random>

#include "prune/layers.h"

namespace tenon::pruning {

/// Turns a layer's input, and the output wanted of it, into rows for least squares: one for each output position.
class MomentCollector {
 public:
  MomentCollector(const Layer& layer, size_t sample_count);

  /// Both tensors are float32. Where they have more positions than the fit needs, it takes a seeded share.
  void add_convolution(const Tensor& input, const Tensor& wanted, const edit::Node& node,
                       std::span<const int64_t> filters);
  void add_product(const Tensor& input, const Tensor& wanted);
  /// By group.
  std::vector<Moments> finish() &&;

 private:
  std::vector<int64_t> choose(int64_t positions);
  void end_row();
  void flush();

  Layer layer_;
  int64_t rows_per_sample_;
  std::minstd_rand random_;
  std::vector<Moments> moments_;
  std::vector<Matrix> pending_;
  int64_t pending_rows_ = 0;
};

}  // namespace tenon::pruning
