#include "compiler/build_options.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace tenon::testing {
namespace {

EngineFile engine_with(const std::string& options) {
  return {serialize_engine({.settings = {{std::string(kBuildTopic), options}}}), "a.engine"};
}

TEST(BuildOptions, ShapesReadAsTheyAreWritten) {
  for (const char* text : {"", "0", "8x3x224x224", "1..8..64x3"})
    EXPECT_EQ(format_shape_range(parse_shape_range(text)), text);
  EXPECT_EQ(format_shape_range(parse_shape_range(" 1..64 X 3")), "1..64..64x3");
  for (const char* text : {"x", "3x", "-1", "2..1", "1..9..8", "1..2..3..4", "1...3", "1,3", "99999999999999999999"}) {
    error_of(ErrorCode::kInvalidArgument, [&] { parse_shape_range(text); });
  }
}

TEST(BuildOptions, TheSavedFormStaysReadable) {
  const std::string saved = R"({"kernels":"portable","precision":"bf16","shapes":{"x":"1..2..8x4"}})";
  const BuildOptions options = saved_build_options(engine_with(saved));
  EXPECT_EQ(options.kernels, KernelSet::kPortable);
  EXPECT_EQ(options.precision, Precision::kBf16);
  EXPECT_EQ(save_build_options(options), saved);
  for (const char* text : {"", "{}", R"({"kernels":"best","precision":"fp4","shapes":{}})"}) {
    EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [&] { saved_build_options(engine_with(text)); }),
                HasSubstr("a.engine"));
  }
}

TEST(BuildOptions, OnlyThoseGivenReplaceWhatWasSaved) {
  GivenBuildOptions given;
  given.give(&BuildOptions::precision) = Precision::kTf32;
  given.give(&ImportOptions::shapes)["x"] = {{1, 2, 4}};
  const BuildOptions saved = {
      .precision = Precision::kFp16, .layer_precisions = {{"head/*"}}, .input_types = {{"", DType::kU8}}};
  const std::vector<OptionText> expected = {{"precision", "tf32"},
                                            {"kernels", "best"},
                                            {"shapes", "x=1..2..4"},
                                            {"layer_precisions", "'head/*' in fp32"},
                                            {"input_types", "uint8"}};
  EXPECT_EQ(describe_build_options(given.over(saved)), expected);
}

}  // namespace
}  // namespace tenon::testing
