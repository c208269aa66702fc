#include "passes/run_pass.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "passes/fixture.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

class PassDump : public Passes {
 protected:
  PassDump() { setenv("TENON_DUMP_PASSES", path.c_str(), 1); }
  ~PassDump() override { unsetenv("TENON_DUMP_PASSES"); }

  const TemporaryFolder folder;
  const std::string path = folder / "passes.txt";
};

TEST_F(PassDump, HoldsTheGraphAfterEachPassThatChangedIt) {
  b.output("y", unary(ScalarOp::kExp, unary(ScalarOp::kAbs, b.input("x", kF32, {4}))));
  optimize(graph);
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  EXPECT_THAT(text.str(), ::testing::HasSubstr("== after fuse_maps\n"));
  EXPECT_THAT(text.str(), ::testing::Not(::testing::HasSubstr("fold_padding")));
  EXPECT_THAT(text.str(), ::testing::EndsWith(to_string(graph)));
}

TEST_F(PassDump, ABrokenGraphIsBlamedOnItsPass) {
  b.output("y", conv());
  const auto shrink_output = [](Graph& broken) { broken[broken.outputs[0].value].shape[1] = 3; };
  EXPECT_THAT([&] { TENON_PASS(shrink_output, graph); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("the pass shrink_output left a broken graph")));
}

}  // namespace
}  // namespace tenon::testing
