#include "doctor/examination.h"

#include <algorithm>

#include "compiler/compiler.h"
#include "doctor/releases.h"
#include "driver/api.h"
#include "driver/device.h"
#include "ir/builder.h"
#include "jit/nvrtc.h"
#include "runtime/engine.h"

namespace tenon::doctor {
namespace {

using namespace platform;

/// y = x * x + 1.
void try_kernel(KernelTest& test) {
  constexpr int kCount = 1000;
  Graph graph;
  Builder builder(graph);
  const auto formula = [](std::span<const Expr> x) { return x[0] * x[0] + x[0].like(1); };
  builder.output("y", builder.elementwise({builder.input("x", DType::kF32, {kCount})}, formula));
  std::vector<Plan> plans = compile({{std::string(kNetworkProgram), std::move(graph)}}, {},
                                    {.device = test.device, .architectures = {test.arch}, .cache_folder = ""});
  test.compiled = true;
  if (!test.device) return;

  Tensor x(DType::kF32, {kCount});
  for (int i = 0; i < kCount; ++i) reinterpret_cast<float*>(x.data())[i] = static_cast<float>(i);
  const Tensor y = Context(engine_from_plan(std::move(plans.front()), *test.device)).run({{"x", x}}).at("y");
  for (int i = 0; i < kCount; ++i)
    if (reinterpret_cast<const float*>(y.data())[i] != static_cast<float>(i * i + 1))
      fail(ErrorCode::kDevice, "it gave a wrong result");
  test.passed = true;
}

std::vector<KernelTest> tests_for(const Hardware& hardware) {
  std::vector<KernelTest> tests;
  for (const FoundGpu& gpu : hardware.gpus)
    if (gpu.cuda_index && gpu.capability >= kOldestGpu && hardware.driver.cuda >= kOldestDriver)
      tests.push_back({gpu.cuda_index, native_arch({.capability = gpu.capability})});
  if (tests.empty()) tests.push_back({.arch = "sm_80"});
  return tests;
}

void run_tests(Examination& result, bool measure) {
  std::vector<KernelTest> tests = tests_for(result.hardware);
  const bool has_device = tests.front().device.has_value();
  try {
    result.nvrtc = find_nvrtc({has_device ? result.hardware.driver.cuda : 0, tests.front().arch}).library;
  } catch (const Error& error) {
    const std::string_view text = error.what();
    const size_t cure = text.rfind(". Install");
    result.findings.push_back({"no_nvrtc", has_device ? Severity::kError : Severity::kWarning,
                               format("No engine can be built here: {}.", text.substr(0, cure)),
                               cure == std::string_view::npos ? "Run `pip install nvidia-cuda-nvrtc`."
                                                              : format("{}.", text.substr(cure + 2))});
    return;
  }
  for (KernelTest& test : tests) {
    try {
      try_kernel(test);
      if (measure && test.passed) result.measured[*test.device] = measure_rates(*test.device);
    } catch (const Error& error) {
      const std::string where = test.device ? format("cuda:{}", *test.device) : test.arch;
      result.findings.push_back(
          {test.passed ? "measuring_failed" : "kernel_failed", test.passed ? Severity::kWarning : Severity::kError,
           format("{} failed for {}: {}.", test.passed ? "Measuring" : "The test kernel", where, error.what()),
           "Cure any other problem first. If there is none, see what `nvidia-smi` and `sudo dmesg` say of the GPU."});
    }
  }
  result.kernel_tests = std::move(tests);
}

}  // namespace

bool Examination::has_errors() const { return std::ranges::count(findings, Severity::kError, &Finding::severity) > 0; }

Examination examine(bool measure) {
  const Loader loader;
  Examination result = {.software = find_software(loader)};
  result.hardware = find_hardware(loader);
  result.findings = judge_hardware(result.hardware, result.software);
  std::ranges::move(judge_software(result.software, result.hardware), std::back_inserter(result.findings));
  run_tests(result, measure);
  std::ranges::stable_sort(result.findings, {}, &Finding::severity);
  return result;
}

}  // namespace tenon::doctor
