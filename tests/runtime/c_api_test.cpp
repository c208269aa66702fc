#include "tenon/c_api.h"

#include <gmock/gmock.h>

#include "driver/resources.h"
#include "runtime/diamond.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<int64_t> sizes_of(const tenon_shape& shape) { return {shape.sizes, shape.sizes + shape.rank}; }

class CApiTest : public DeviceTest {
 protected:
  void load(const Plan& plan) {
    const TemporaryFolder folder;
    const std::string path = folder / "a.engine";
    AtomicFile file(path);
    write_engine({.settings = {{"topic", "text"}}, .plans = {plan}}, file);
    file.commit(false);
    ASSERT_EQ(tenon_engine_load(path.c_str(), 0, &engine_), TENON_OK) << tenon_last_error();
    ASSERT_EQ(tenon_context_create(engine_, nullptr, &context_), TENON_OK) << tenon_last_error();
  }
  void TearDown() override {
    tenon_engine_destroy(engine_);
    tenon_context_destroy(context_);
    DeviceTest::TearDown();
  }

  tenon_engine* engine_ = nullptr;
  tenon_context* context_ = nullptr;
};

TEST_F(CApiTest, MadeUpScalesLoadOnlyForTiming) {
  const TemporaryFolder folder;
  const std::string path = folder / "a.engine";
  AtomicFile file(path);
  write_engine({.settings = {{"scales", "placeholders"}}, .plans = {diamond_plan()}}, file);
  file.commit(false);
  EXPECT_EQ(tenon_engine_load(path.c_str(), 0, &engine_), TENON_INVALID_ARGUMENT);
  EXPECT_THAT(tenon_last_error(), HasSubstr("tenon_engine_load_for_timing"));
  EXPECT_EQ(tenon_engine_load_for_timing(path.c_str(), 0, &engine_), TENON_OK);
}

TEST_F(CApiTest, DescribesAnEngine) {
  load(diamond_plan());
  const tenon_program& network = *tenon_engine_program(engine_, 0);
  EXPECT_STREQ(network.name, "network");
  EXPECT_EQ(network.scratch_bytes, 3 * kMostRows * kRow * 4);
  ASSERT_EQ(network.output_count, 1U);
  EXPECT_STREQ(network.outputs[0].name, "y");
  EXPECT_EQ(network.inputs[0].dtype, TENON_FLOAT32);
  EXPECT_THAT(sizes_of(network.inputs[0].max_shape), ElementsAre(kMostRows, kRow));
  EXPECT_EQ(tenon_engine_program(engine_, 1), nullptr);
  EXPECT_STREQ(tenon_engine_setting(engine_, "topic"), "text");
  EXPECT_EQ(tenon_engine_setting(engine_, "other"), nullptr);
  EXPECT_EQ(tenon_engine_constant_bytes(engine_), 16U);
}

TEST_F(CApiTest, RunsOnGpuBuffersAfterItsEngineIsGone) {
  load(diamond_plan());
  tenon_engine_destroy(std::exchange(engine_, nullptr));
  const Tensor x = whole_numbers(8, 1);
  Tensor y(x.dtype(), x.shape());
  DeviceBuffer input(0, x.size_bytes()), output(0, x.size_bytes());
  input.upload({x.data(), x.size_bytes()});
  const Stream stream(0);
  const void* from = input.data();
  void* to = output.data();
  ASSERT_EQ(tenon_context_enqueue(context_, &from, 1, &to, 1, stream.handle()), TENON_OK);
  stream.synchronize();
  output.download({y.data(), y.size_bytes()});
  EXPECT_TRUE(is_multiple(y, x));
}

TEST_F(CApiTest, GivesTheShapesThatTheDataDecided) {
  load(loop_plan());
  Tensor x = whole_numbers(5, 2), y(x.dtype(), x.shape());
  const std::array<tenon_shape, 2> shapes = {{{x.shape().data(), 2}, {nullptr, 0}}};
  ASSERT_EQ(tenon_context_set_input_shapes(context_, shapes.data(), 2), TENON_OK);
  const int64_t count = 3;
  const std::array<const void*, 2> inputs = {x.data(), &count};
  void* output = y.data();
  ASSERT_EQ(tenon_context_run(context_, inputs.data(), 2, &output, 1), TENON_OK) << tenon_last_error();
  tenon_shape shape = {};
  ASSERT_EQ(tenon_context_output_shape(context_, 0, &shape), TENON_OK);
  EXPECT_THAT(sizes_of(shape), ElementsAre(5, kRow));
  ASSERT_EQ(tenon_context_result_shape(context_, 0, &shape), TENON_OK);
  EXPECT_THAT(sizes_of(shape), ElementsAre(3, kRow));
  EXPECT_EQ(y.elements<float>()[3 * kRow - 1], 4 * x.elements<float>()[3 * kRow - 1]);
}

TEST_F(CApiTest, FailuresBecomeAStatusAndAMessage) {
  load(diamond_plan());
  const auto refused = [](tenon_status status) { return status == TENON_INVALID_ARGUMENT ? tenon_last_error() : ""; };
  EXPECT_EQ(tenon_engine_load("missing.engine", 0, &engine_), TENON_IO);
  EXPECT_THAT(refused(tenon_engine_load(nullptr, 0, &engine_)), HasSubstr("'path' is null"));
  EXPECT_THAT(refused(tenon_context_create(engine_, "other", &context_)), HasSubstr("no program 'other'"));
  const int64_t size = 3;
  tenon_shape shape = {&size, 1};
  EXPECT_THAT(refused(tenon_context_set_input_shapes(context_, &shape, 1)), HasSubstr("has the shape [3]"));
  EXPECT_THAT(refused(tenon_context_output_shape(context_, 1, &shape)), HasSubstr("no output 1"));
  EXPECT_THAT(refused(tenon_context_run(context_, nullptr, 0, nullptr, 0)), HasSubstr("expected 1 buffers"));
  void* null = nullptr;
  EXPECT_THAT(refused(tenon_context_run(context_, &null, 1, &null, 1)), HasSubstr("'x' is null"));
  EXPECT_THAT(refused(tenon_context_enqueue(nullptr, &null, 1, &null, 1, nullptr)), HasSubstr("'context' is null"));
}

}  // namespace
}  // namespace tenon::testing
