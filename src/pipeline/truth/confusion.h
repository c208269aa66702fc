#pragma once

#include <cstdint>
#include <functional>
#include <map>

namespace tenon {

/// How often the model gave each answer for each true class. A truth that only numbers its classes cannot say whether
/// it counts as the model does, but the model's answers can. They only ever refuse a truth, and never choose how it is
/// read, so they cannot flatter the model.
class Confusion {
 public:
  void add(int64_t truth, int64_t answer);
  int64_t total() const { return total_; }
  int64_t right() const;

  /// Whether the model would be right more often, and more than now and then, if each true class were `instead(class)`.
  bool favours(const std::function<int64_t(int64_t)>& instead) const;
  /// Whether classes mostly get one another's answers, in a ring.
  bool has_exchanged_classes() const;
  /// How often the model would be right if true classes went, one to one, to their commonest answers. Zero unless that
  /// is mostly, since a poor model says nothing of the truth.
  int64_t right_at_best() const;

 private:
  std::map<int64_t, std::map<int64_t, int64_t>> counts_;
  int64_t total_ = 0;
};

}  // namespace tenon
