#include "compiler/check/verdict.h"

#include <gtest/gtest.h>

namespace tenon::testing {
namespace {

TEST(Verdict, KeepsNamesThatAreNotUtf8) {
  const Verdict verdict = {{"/a/Conv", "caf\xE9", ""}, {.gpu = "L4", .error = 0.25, .tolerance = 0.5}};
  const Verdict read = read_verdict(save_verdict(verdict)).value_or(Verdict());
  EXPECT_EQ(read.widened, verdict.widened);
  EXPECT_EQ(save_check_record(read.record), save_check_record(verdict.record));
}

TEST(Verdict, ADamagedOneIsAMiss) {
  const std::string record = R"("record": "{\"why_not\": \"a\"}")";
  EXPECT_TRUE(read_verdict(R"({"widened": [], )" + record + "}"));
  for (const std::string& text : std::vector<std::string>{
           "", "[]", "{" + record + "}", R"({"widened": 1, )" + record + "}", R"({"widened": ["a"], )" + record + "}",
           R"({"widened": [], "record": 1})", R"({"widened": [], "record": "{}"})", std::string(100000, '[')})
    EXPECT_FALSE(read_verdict(text)) << text.substr(0, 80);
}

}  // namespace
}  // namespace tenon::testing
