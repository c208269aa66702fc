// The profile that trtexec exports.
#include "harness.h"
#include "report/comparison.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  Program program;
  for (const char* node : {"a", "b", "c"}) program.steps.push_back({.info = {.origins = {node}}});
  accepts([&] {
    const report::Comparison comparison = report::compare_with_profile(program, input.text(), "profile");
    size_t layers = 0;
    for (const report::LayerGroup& group : comparison.groups) layers += group.first.size() + group.second.size();
    TENON_ASSERT(layers == program.steps.size() + comparison.layers.size());
  });
}

}  // namespace tenon::fuzz
