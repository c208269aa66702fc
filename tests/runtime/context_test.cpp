// These run twice: on the stand-in driver in test_runtime, and on a GPU in test_runtime_gpu.
#include <dlfcn.h>

#include <thread>

#include "driver/api.h"
#include "runtime/diamond.h"
#include "runtime/timing.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Gt;
using ContextTest = DeviceTest;

Tensor download(const DeviceBuffer& buffer, int64_t rows) {
  Tensor tensor(DType::kF32, {rows, kRow});
  buffer.download({tensor.data(), tensor.size_bytes()});
  return tensor;
}

/// A function of the driver that an application would call and the runtime does not.
template <class Function>
Function* driver_function(const char* name) {
  Dl_info info = {};
  dladdr(reinterpret_cast<void*>(driver().cuInit), &info);
  return reinterpret_cast<Function*>(dlsym(dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD), name));
}

TEST_F(ContextTest, MadeUpScalesLoadOnlyForTiming) {
  const TemporaryFolder folder;
  AtomicFile file(folder / "diamond.engine");
  write_engine({.settings = {{"scales", "placeholders"}}, .plans = {diamond_plan()}}, file);
  file.commit(false);
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { Engine::load(folder / "diamond.engine"); }),
              HasSubstr("timing only"));
  EXPECT_EQ(Engine::load_for_timing(folder / "diamond.engine").constant_bytes(), 16U);
}

/// Its one step copies x, as bits, to its own fault record.
Context reporting_context() {
  Plan plan = diamond_plan();
  Program& program = plan.programs[0];
  program.signature = {.inputs = {{"x", DType::kI64, {2}}}};
  const Address x = {Address::Space::kInput};
  program.steps = {axpy_step(0, x, x, {Address::Space::kFaults}, 1, {})};
  program.steps[0].arguments.back() = Scalar{4};
  program.steps[0].info.origins = {"embed"};
  return Context(engine_from_plan(plan, 0));
}

TEST_F(ContextTest, AQueuedRunsFaultIsThrownOnceAtTheNextCallOrWhenAsked) {
  Context context = reporting_context();
  const Stream stream(0);
  DeviceBuffer x(0, 16);
  const auto run = [&](std::array<int64_t, 2> record) {
    x.upload(std::as_bytes(std::span(record)));
    context.enqueue(std::array<const void*, 1>{x.data()}, {}, stream.handle());
    stream.synchronize();
  };
  run({7, 4});
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { context.check(); }),
              HasSubstr("'embed' got the index 7, which is out of range for a size of 3"));
  context.check();
  run({8, 4});
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { run({0, 0}); }), HasSubstr("the index 8"));
  run({0, 0});
  context.check();
}

TEST_F(ContextTest, LoadsAFileAndDescribesIt) {
  const TemporaryFolder folder;
  AtomicFile file(folder / "diamond.engine");
  write_engine({.settings = {{"topic", "text"}}, .plans = {diamond_plan()}}, file);
  file.commit(false);
  const Engine engine = Engine::load(folder / "diamond.engine");
  EXPECT_THAT(engine.programs(), ElementsAre("network"));
  EXPECT_EQ(engine.settings().at("topic"), "text");
  EXPECT_EQ(engine.constant_bytes(), 16U);
  EXPECT_EQ(engine.scratch_bytes(), 3U * 64 * 256 * 4);
  const PortInfo port = engine.inputs().at(0);
  EXPECT_EQ(port.name, "x");
  EXPECT_THAT(port.min_shape, ElementsAre(0, 256));
  EXPECT_THAT(port.typical_shape, ElementsAre(8, 256));
  EXPECT_THAT(engine.outputs().at(0).max_shape, ElementsAre(64, 256));
  Context context(engine);
  EXPECT_THAT(context.output_shapes(), ElementsAre(ElementsAre(8, 256)));
  const Tensor x = whole_numbers(3, 1);
  EXPECT_TRUE(is_multiple(context.run({{"x", x}}).at("y"), x));
}

TEST_F(ContextTest, EveryWayOfLaunchingGivesTheSameResultAtEveryBatch) {
  for (int bits = 0; bits < 8; ++bits) {
    Context context(engine_from_plan(diamond_plan(), 0, {(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0}));
    uint64_t seed = 0;
    for (const int64_t rows : {8, 1, 64, 0, 7, 8, 1}) {
      const Tensor x = whole_numbers(rows, ++seed);
      EXPECT_TRUE(is_multiple(context.run({{"x", x}}).at("y"), x)) << "options " << bits << ", rows " << rows;
    }
  }
}

TEST_F(ContextTest, QueuedRunsKeepTheBuffersAndShapesTheyWereGiven) {
  Context context(engine_from_plan(diamond_plan(), 0));
  const Stream stream(0);
  std::vector<Tensor> inputs;
  std::vector<PortBuffers> buffers;
  for (int i = 0; i < 100; ++i) {
    // More shapes than a context keeps graphs for, each twice in a row.
    inputs.push_back(whole_numbers(1 + i / 2, i));
    buffers.push_back(upload_ports(context, {{"x", inputs.back()}}));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    context.set_input_shapes({inputs[i].shape()});
    const void* input = buffers[i].inputs[0].data();
    void* output = buffers[i].outputs[0].data();
    context.enqueue({&input, 1}, {&output, 1}, stream.handle());
  }
  stream.synchronize();
  for (size_t i = 0; i < inputs.size(); ++i)
    EXPECT_TRUE(is_multiple(download(buffers[i].outputs[0], inputs[i].shape()[0]), inputs[i])) << i;
}

TEST_F(ContextTest, ContextsOnThreadsShareAnEngine) {
  const Engine engine = engine_from_plan(diamond_plan(), 0);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&engine, thread] {
      Context context(engine);
      for (int run = 0; run < 20; ++run) {
        const Tensor x = whole_numbers(1 + (thread + run) % 5, 100 * thread + run);
        EXPECT_TRUE(is_multiple(context.run({{"x", x}}).at("y"), x));
      }
    });
  }
}

TEST_F(ContextTest, AScriptBoundsItsOutputsBeforeARunAndKnowsThemAfter) {
  for (const bool graphs : {true, false}) {
    Context context(engine_from_plan(loop_plan(), 0, {.graphs = graphs}));
    EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { context.result_shapes(); }), HasSubstr("after a run"));
    const Tensor x = whole_numbers(40, 1);
    EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { context.run(loop_inputs(x, 65)); }), HasSubstr("0..64"));
    for (const int64_t count : {3, 0, 37, 1, 64, 2}) {
      const int64_t rows = std::min<int64_t>(count, 40);
      Tensor head(DType::kF32, {rows, kRow});
      std::copy_n(x.data(), head.size_bytes(), head.data());
      EXPECT_TRUE(is_multiple(context.run(loop_inputs(x, count)).at("y"), head, count + 1));
      EXPECT_THAT(context.output_shapes()[0], ElementsAre(40, kRow));
      EXPECT_THAT(context.result_shapes()[0], ElementsAre(rows, kRow));
    }
    PortBuffers buffers = upload_ports(context, loop_inputs(x, 5));
    EXPECT_EQ(time_runs(context, buffers, {.iterations = 3}).size(), 3);
    EXPECT_THAT(time_steps(context, buffers, {.iterations = 3}), ElementsAre(Gt(0), Gt(0), Gt(0)));
  }
}

TEST_F(ContextTest, AScriptCannotBeCaptured) {
  Context context(engine_from_plan(loop_plan(), 0));
  const PortBuffers buffers = upload_ports(context, loop_inputs(whole_numbers(5, 1), 2));
  const Stream stream(0);
  const DeviceScope scope(0);
  const auto begin = driver_function<decltype(cuStreamBeginCapture)>("cuStreamBeginCapture_v2");
  const auto end = driver_function<decltype(cuStreamEndCapture)>("cuStreamEndCapture");
  ASSERT_EQ(begin(stream.handle(), CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { enqueue(context, buffers, stream.handle()); }),
              HasSubstr("cannot be captured"));
  CUgraph graph = nullptr;
  ASSERT_EQ(end(stream.handle(), &graph), CUDA_SUCCESS);
  TENON_CUDA(cuGraphDestroy, graph);
}

TEST_F(ContextTest, RunsAsPartOfTheCallersGraph) {
  Context context(engine_from_plan(diamond_plan(), 0));
  PortBuffers buffers = upload_ports(context, {{"x", whole_numbers(5, 1)}});
  const Stream stream(0);
  const DeviceScope scope(0);
  const auto begin = driver_function<decltype(cuStreamBeginCapture)>("cuStreamBeginCapture_v2");
  const auto end = driver_function<decltype(cuStreamEndCapture)>("cuStreamEndCapture");
  CUgraph graph = nullptr;
  ASSERT_EQ(begin(stream.handle(), CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  enqueue(context, buffers, stream.handle());
  ASSERT_EQ(end(stream.handle(), &graph), CUDA_SUCCESS);
  CUgraphExec executable = nullptr;
  TENON_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  context.run({{"x", whole_numbers(5, 9)}});
  for (const uint64_t seed : {2, 3}) {
    const Tensor x = whole_numbers(5, seed);
    buffers.inputs[0].upload({x.data(), x.size_bytes()});
    TENON_CUDA(cuGraphLaunch, executable, stream.handle());
    stream.synchronize();
    EXPECT_TRUE(is_multiple(download(buffers.outputs[0], 5), x));
  }
  TENON_CUDA(cuGraphExecDestroy, executable);
  TENON_CUDA(cuGraphDestroy, graph);
}

TEST_F(ContextTest, ASkippedStepPassesItsDependenciesOn) {
  Plan plan = diamond_plan();
  std::vector<Step>& steps = plan.programs[0].steps;
  Step last = std::exchange(steps[3], axpy_step(0, arena_slot(1), arena_slot(0), arena_slot(1), 1, {1, 2}));
  steps[3].work = 0;
  last.dependencies = {3};
  steps.push_back(last);
  const Tensor x = whole_numbers(4, 1);
  EXPECT_TRUE(is_multiple(Context(engine_from_plan(plan, 0)).run({{"x", x}}).at("y"), x));
}

TEST_F(ContextTest, RunsPersistentGridsAndLargeSharedMemory) {
  Plan plan = diamond_plan();
  plan.shared_bytes = 60'000;
  for (Step& step : plan.programs[0].steps) {
    step.persistent = true;
    step.grid[0] = int64_t{1} << 40;
  }
  plan.programs[0].steps[1].shared_bytes = plan.shared_bytes;
  const Tensor x = whole_numbers(64, 1);
  EXPECT_TRUE(is_multiple(Context(engine_from_plan(plan, 0)).run({{"x", x}}).at("y"), x));
}

TEST_F(ContextTest, RefusesWrongBuffersAndShapesAndGoesOn) {
  const Engine engine = engine_from_plan(diamond_plan(), 0);
  Context context(engine);
  const DeviceBuffer memory(0, 1 << 20);
  const auto refusal = [&](const void* input, void* output) {
    return error_of(ErrorCode::kInvalidArgument, [&] { context.enqueue({&input, 1}, {&output, 1}, nullptr); });
  };
  EXPECT_THAT(refusal(nullptr, memory.data()), HasSubstr("input 'x' is null"));
  EXPECT_THAT(refusal(memory.data(), memory.data() + 65540), HasSubstr("Align it to 16 bytes"));
  EXPECT_THAT(refusal(memory.data(), memory.data() + 8176), HasSubstr("overlaps that of 'x'"));
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { context.enqueue({}, {}, nullptr); }),
              HasSubstr("expected 1 input buffers ('x') and got 0"));
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { context.set_input_shapes({{65, 256}}); }), HasSubstr("64"));
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { context.set_input_shapes({}); }), HasSubstr("expected 1"));
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { return Context(engine, "other"); }), HasSubstr("'network'"));
  const Tensor x = whole_numbers(2, 1);
  EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { context.run({{"z", x}}); }), HasSubstr("'x'"));
  EXPECT_TRUE(is_multiple(context.run({{"x", x}}).at("y"), x));
}

TEST_F(ContextTest, TimesRunsAndSteps) {
  Context context(engine_from_plan(diamond_plan(), 0));
  const Tensor x = whole_numbers(2, 1);
  PortBuffers buffers = upload_ports(context, {{"x", x}});
  for (const bool copies : {false, true}) {
    const std::vector<double> runs = time_runs(context, buffers, {.iterations = 150, .host_copies = copies});
    EXPECT_EQ(runs.size(), 150U);
    EXPECT_THAT(runs, Each(Gt(0)));
    EXPECT_TRUE(is_multiple(download(buffers.outputs[0], 2), x));
  }
  buffers.outputs[0].fill(0xFF);
  EXPECT_THAT(time_steps(context, buffers, {.iterations = 5}), ElementsAre(Gt(0), Gt(0), Gt(0), Gt(0)));
  EXPECT_TRUE(is_multiple(download(buffers.outputs[0], 2), x));
}

TEST_F(ContextTest, TimedGroupsFindTheDataOfARealRun) {
  // The last step but one takes the place of what the first two passed on.
  Plan plan = diamond_plan();
  std::vector<Step>& steps = plan.programs[0].steps;
  const Dim rows(plan.programs[0].signature.symbols[0]);
  steps[3] = axpy_step(2, arena_slot(1), arena_slot(2), arena_slot(0), rows, {1, 2});
  steps.push_back(axpy_step(0, arena_slot(0), arena_slot(0), {Address::Space::kOutput}, rows, {3}));
  Context context(engine_from_plan(plan, 0));
  const Tensor x = whole_numbers(2, 1);
  const PortBuffers buffers = upload_ports(context, {{"x", x}});
  const auto samples = sample_groups(context, buffers, std::array<size_t, 5>{2, 0, 0, 2, 2}, 3, {.iterations = 50});
  EXPECT_THAT(samples, ElementsAre(Each(Gt(0)), Each(0), Each(Gt(0))));
  EXPECT_THAT(samples, Each(::testing::SizeIs(50)));
  EXPECT_TRUE(is_multiple(download(buffers.outputs[0], 2), x));
}

}  // namespace
}  // namespace tenon::testing
