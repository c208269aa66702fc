// The classes of images.
#include "perception/class_truth.h"

#include "harness.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  const std::vector<std::string> labels = {"cat, tabby", "n01 dog", "dog", "dog"};
  accepts([&] {
    ClassTruth truth = ClassTruth::parse(input.text(), "it", labels, 4);
    Confusion answers;
    answers.add(truth.class_of("a/b.jpg"), 1);
    TENON_ASSERT(truth.class_of("a/b.jpg") < 4);
    truth.check_against(answers);
  });
}

}  // namespace tenon::fuzz
