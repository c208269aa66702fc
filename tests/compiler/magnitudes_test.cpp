#include <gtest/gtest.h>

#include "compiler/schedule.h"
#include "kernels/sketch.h"
#include "kernels/task/families.h"

namespace tenon::testing {
namespace {

/// Whether each kernel of a float16 graph watches for an overflow.
std::vector<bool> watching(const std::function<void(Sketch&)>& draw) {
  Cases cases;
  cases.add("", DType::kF16, draw);
  const Target target = target_for("sm_86", KernelSet::kGeneric);
  std::vector<bool> found;
  for (const Group& group : make_schedule(cases.take()[0].graph, target).groups)
    found.push_back(generic_launch(group.tasks[0], target).source.find("watch.narrowing") != std::string::npos);
  return found;
}

/// 16 by 4, with `value` down its last column and zeros elsewhere.
ValueId one_column_of(Sketch& s, double value) {
  std::vector<double> values(64);
  for (size_t row = 0; row < 16; ++row) values[4 * row + 3] = row % 2 == 0 ? value : -value;
  return s.constant(tensor_from_doubles(DType::kF16, {16, 4}, values));
}

TEST(Magnitudes, ANormCapsTheProductAfterItByItsHeaviestColumn) {
  const auto with = [](double weight) {
    return watching([&](Sketch& s) { s.out(s.matmul(s.norm(s.in({3, 16}), {{1}, 1e-5}), one_column_of(s, weight))); });
  };
  // The norm gives at most 4, so the product at most 64 times the weight.
  EXPECT_EQ(with(900), std::vector({false, false}));
  EXPECT_EQ(with(1024), std::vector({false, true}));
}

TEST(Magnitudes, AClipCapsWhatAReluDoesNot) {
  const auto after = [](double cap) {
    return watching([&](Sketch& s) {
      const ValueId y = s.relu(s.matmul(s.in({3, 16}), s.weights({16, 16})));
      s.out(s.matmul(s.elementwise({y}, [&](auto v) { return min(v[0], v[0].like(cap)); }), one_column_of(s, 1)));
    });
  };
  EXPECT_EQ(after(6), std::vector({false, false}));
  EXPECT_EQ(after(1e5), std::vector({true, true}));
}

TEST(Magnitudes, AConcatenationIsAsLargeAsItsLargestPart) {
  const auto found = watching([](Sketch& s) {
    const ValueId parts = s.concat({s.relu(s.in({3, 8})), s.softmax(s.in({3, 8}), 1)}, 1);
    s.out(s.matmul(parts, one_column_of(s, 1)));
  });
  EXPECT_EQ(found, std::vector({false, false, true}));
}

}  // namespace
}  // namespace tenon::testing
