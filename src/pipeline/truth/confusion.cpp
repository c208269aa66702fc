#include "pipeline/truth/confusion.h"

#include <algorithm>

namespace tenon {
namespace {

int64_t times_answered(const std::map<int64_t, int64_t>& answers, int64_t answer) {
  const auto found = answers.find(answer);
  return found == answers.end() ? 0 : found->second;
}

std::pair<int64_t, int64_t> commonest_answer(const std::map<int64_t, int64_t>& answers) {
  return *std::ranges::max_element(answers, {}, [](const auto& answer) { return answer.second; });
}

}  // namespace

void Confusion::add(int64_t truth, int64_t answer) {
  ++counts_[truth][answer];
  ++total_;
}

int64_t Confusion::right() const {
  int64_t count = 0;
  for (const auto& [truth, answers] : counts_) count += times_answered(answers, truth);
  return count;
}

bool Confusion::favours(const std::function<int64_t(int64_t)>& instead) const {
  int64_t count = 0;
  for (const auto& [truth, answers] : counts_) count += times_answered(answers, instead(truth));
  return count > right() && 4 * count > total_;
}

bool Confusion::has_exchanged_classes() const {
  std::map<int64_t, int64_t> taken_for, walk_of;
  for (const auto& [truth, answers] : counts_)
    if (const auto [answer, count] = commonest_answer(answers); count > times_answered(answers, truth))
      taken_for[truth] = answer;
  for (const auto& start : taken_for) {
    auto step = taken_for.find(start.first);
    if (walk_of.contains(start.first)) continue;
    while (step != taken_for.end() && walk_of.emplace(step->first, start.first).second)
      step = taken_for.find(step->second);
    if (step != taken_for.end() && walk_of[step->first] == start.first) return true;
  }
  return false;
}

int64_t Confusion::right_at_best() const {
  std::map<int64_t, int64_t> by_answer;
  for (const auto& [truth, answers] : counts_) {
    const auto [answer, count] = commonest_answer(answers);
    by_answer[answer] = std::max(by_answer[answer], count);
  }
  int64_t sum = 0;
  for (const auto& [answer, count] : by_answer) sum += count;
  return 2 * sum > total_ ? sum : 0;
}

}  // namespace tenon
