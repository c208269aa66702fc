// The runtime on a real GPU: what only the hardware can show. tests/runtime/context_test.cpp runs here too.
#include "support/gpu.h"

#include "jit/jit.h"
#include "runtime/diamond.h"
#include "runtime/timing.h"

namespace tenon::testing {
namespace {

constexpr const char* kSource = R"(
// Lets dependents start at once and then dawdles, so that one which does not wait reads stale data.
__device__ void start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__device__ void dawdle(long long cycles) {
  for (const long long begin = clock64(); clock64() - begin < cycles;) {}
}

extern "C" __global__ void axpy(const float* a, const float* x, const float* y, float* out, int count) {
  start();
  dawdle(*a == 3 ? 200000 : 5000);
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) out[i] = *a * x[i] + y[i];
}

#if __CUDA_ARCH__ >= 900
struct alignas(64) TensorMap { unsigned long long words[16]; };

// Each block fetches one row of 256 floats with TMA, and writes it times the size of its cluster.
extern "C" __global__ void fetch_rows(const __grid_constant__ TensorMap map, float* out) {
  __shared__ __align__(128) float row[256];
  __shared__ unsigned long long arrived;
  const unsigned barrier = __cvta_generic_to_shared(&arrived);
  start();
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 1024;" ::"r"(barrier) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(unsigned(__cvta_generic_to_shared(row))), "l"(&map), "r"(0), "r"(blockIdx.x), "r"(barrier)
                 : "memory");
  }
  __syncthreads();
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier) : "memory");
  unsigned cluster;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster));
  out[blockIdx.x * 256 + threadIdx.x] = row[threadIdx.x] * cluster;
}
#endif
)";

}  // namespace

void DeviceTest::SetUp() { TENON_SKIP_WITHOUT_GPU(); }
void DeviceTest::TearDown() {}

Plan axpy_plan() {
  static const Plan plan = [] {
    const DeviceInfo& device = device_info(0);
    const std::string arch = format("sm_{}", device.capability);
    const Jit jit({}, Cache(""), {device.driver_version});
    return Plan{
        .arch = arch, .dependent_launch = true, .kernels = {{"axpy", Bytes::own(jit.compile(kSource, arch).image)}}};
  }();
  return plan;
}

namespace {

using GpuTest = DeviceTest;

TEST(GpuKernels, Compile) {
  const Jit jit({}, Cache(""));
  EXPECT_NE(jit.compile(kSource, "sm_75").image.find("axpy"), std::string::npos);
  EXPECT_NE(jit.compile(kSource, "sm_90").image.find("fetch_rows"), std::string::npos);
}

TEST_F(GpuTest, AStepWaitsForItsSlowestDependencyWhereverItStands) {
  for (const bool slow_first : {false, true}) {
    Plan plan = diamond_plan();
    if (slow_first) std::swap(plan.programs[0].steps[1], plan.programs[0].steps[2]);
    Context context(engine_from_plan(plan, 0));
    for (int run = 0; run < 200; ++run) {
      const Tensor x = whole_numbers(4, run);
      ASSERT_TRUE(is_multiple(context.run({{"x", x}}).at("y"), x)) << "run " << run;
    }
  }
}

TEST_F(GpuTest, TensorMapsAndClustersSurviveAChangeOfBuffers) {
  if (device_info(0).capability < 90) GTEST_SKIP() << "needs a GPU with TMA and clusters";
  Plan plan = diamond_plan();
  plan.kernels[0].entry = "fetch_rows";
  const Dim rows = plan.programs[0].signature.inputs[0].shape[0];
  const TensorMapRecipe recipe = {.base = {Address::Space::kInput},
                                  .dtype = DType::kF32,
                                  .sizes = {kRow, rows},
                                  .strides_bytes = {kRow * 4},
                                  .box = {kRow, 1},
                                  .element_steps = {1, 1}};
  for (const bool persistent : {false, true}) {
    plan.programs[0].steps = {{.grid = {rows, 1, 1},
                               .threads = kRow,
                               .cluster = 2,
                               .persistent = persistent,
                               .arguments = {recipe, Address{Address::Space::kOutput}}}};
    for (const bool graphs : {false, true}) {
      Context context(engine_from_plan(plan, 0, {.graphs = graphs}));
      const Stream stream(0);
      std::vector<PortBuffers> kept;
      for (const int64_t count : {2, 2, 8, 2}) {
        const Tensor x = whole_numbers(count, kept.size());
        enqueue(context, kept.emplace_back(upload_ports(context, {{"x", x}})), stream.handle());
        stream.synchronize();
        Tensor y(DType::kF32, x.shape());
        kept.back().outputs[0].download({y.data(), y.size_bytes()});
        EXPECT_TRUE(is_multiple(y, x, 2)) << "graphs " << graphs << ", run " << kept.size();
      }
    }
  }
}

}  // namespace
}  // namespace tenon::testing
