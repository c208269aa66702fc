#include "api/session.h"

#include <gtest/gtest.h>

#include "base/tensor.h"
#include "onnx/model_writer.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

OnnxModel negation(const std::vector<std::string>& shape) {
  return OnnxModel::from_bytes(ModelWriter().input("x", shape).node("y", "Neg", {"x"}).bytes());
}

TensorMap zeros_of(std::vector<int64_t> shape) { return {{"x", Tensor(DType::kF32, std::move(shape))}}; }

class SessionTest : public ::testing::Test {
 protected:
  Session open(const std::vector<std::string>& shape, std::map<std::string, std::string> shapes = {}) {
    return Session::open(negation(shape), {.shapes = std::move(shapes),
                                           .device = "cpu",
                                           .log = [this](std::string_view message) { log_.emplace_back(message); }});
  }

  std::vector<std::string> log_;
};

TEST_F(SessionTest, AnOpenBatchIsReadyAtOnceAndGrows) {
  const Session session = open({"batch", "2"});
  EXPECT_EQ(session.inputs().front().max_shape, (std::vector<int64_t>{1, 2}));
  log_.clear();
  for (const int64_t rows : {5, 1, 8, 3}) EXPECT_EQ(session.run(zeros_of({rows, 2})).at("y").shape().front(), rows);
  ASSERT_EQ(log_.size(), 1U);
  EXPECT_THAT(log_.front(), HasSubstr("built again for 'x' float32[1..8, 2]"));
}

TEST_F(SessionTest, OtherOpenSizesWaitForACall) {
  const Session session = open({"1", "length"});
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { session.inputs(); }), HasSubstr("leaves sizes open"));
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { session.run({}); }), HasSubstr("'x' is missing"));
  EXPECT_EQ(session.run(zeros_of({1, 70})).at("y").count(), 70);
}

TEST_F(SessionTest, ShapesThatWereGivenAreKeptTo) {
  const Session session = open({"batch", "2"}, {{"x", "1..4x2"}});
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { session.run(zeros_of({5, 2})); }), HasSubstr("1..4"));
}

TEST_F(SessionTest, ARebuildReplacesItsNetworkOnceAndLaterRangesKeepItsChange) {
  const Session session = open({"batch", "2"});
  Session::State& state = SessionAccess::state(session);
  const Session::State::Network first = state.latest();
  const auto change = [](BuildOptions& options) { options.output_types["y"] = DType::kF16; };
  log_.clear();
  state.rebuild(first, "a test asks", change);
  state.rebuild(first, "a slower thread asks", change);
  EXPECT_EQ(log_, std::vector<std::string>{"a test asks, so the model is being built again"});
  EXPECT_EQ(first->run(zeros_of({1, 2})).at("y").dtype(), DType::kF32);
  for (const int64_t rows : {1, 20}) EXPECT_EQ(session.run(zeros_of({rows, 2})).at("y").dtype(), DType::kF16);
}

TEST_F(SessionTest, ARebuildThatFailsLeavesTheNetwork) {
  const Session session = open({"2"});
  Session::State& state = SessionAccess::state(session);
  const auto change = [](BuildOptions& options) { options.input_types["z"] = DType::kF16; };
  error_of(ErrorCode::kInvalidArgument, [&] { state.rebuild(state.latest(), "a test asks", change); });
  EXPECT_EQ(session.run(zeros_of({2})).at("y").count(), 2);
}

}  // namespace
}  // namespace tenon::testing
