// The classes of images.
#include "tasks/class_truth.h"

#include "harness.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  const std::vector<std::string> labels = {"cat, tabby", "n01 dog", "dog", "dog"};
  TENON_ASSERT(ClassTruth::by_folder({}, labels, 4).class_of(input.text()).value_or(0) < 4);
  accepts([&] { TENON_ASSERT(ClassTruth::parse(input.text(), "it", labels, 4).class_of("a/b.jpg").value_or(0) < 4); });
}

}  // namespace tenon::fuzz
