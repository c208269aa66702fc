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

void add_self_test(int device, Examination& result) {
  std::string problem;
  try {
    const std::vector<KernelCheck>& checks = result.self_tests.emplace_back(self_test(device)).checks;
    const auto failed = std::ranges::count_if(checks, [](const KernelCheck& one) { return !one.failure.empty(); });
    if (failed > 0) problem = format("{} of {} kernels failed", failed, checks.size());
  } catch (const Error& error) {
    problem = error.what();
  }
  if (problem.empty()) return;
  result.findings.push_back({"self_test_failed", Severity::kError,
                             format("The self-test failed on cuda:{}: {}.", device, problem),
                             "Please report this, with all that this command printed. Meanwhile, check each engine "
                             "with `tenon verify`."});
}

void run_tests(Examination& result, Extras extras) {
  std::vector<KernelTest> tests = tests_for(result.hardware);
  const bool has_device = tests.front().device.has_value();
  try {
    result.nvrtc = find_nvrtc({has_device ? result.hardware.driver.cuda : 0, tests.front().arch}).library;
  } catch (const Error& error) {
    const std::string_view text = error.what();
    const size_t cure = text.rfind(". Install");
    result.findings.push_back(
        {"no_nvrtc", has_device || extras.self_test ? Severity::kError : Severity::kWarning,
         format("No engine can be built here: {}.", text.substr(0, cure)),
         cure == std::string_view::npos ? nvrtc_cure(tests.front().arch) + "." : format("{}.", text.substr(cure + 2))});
    return;
  }
  for (KernelTest& test : tests) {
    try {
      try_kernel(test);
      if (extras.measure && test.passed) result.measured[*test.device] = measure_rates(*test.device);
    } catch (const Error& error) {
      const std::string where = test.device ? format("cuda:{}", *test.device) : test.arch;
      result.findings.push_back(
          {test.passed ? "measuring_failed" : "kernel_failed", test.passed ? Severity::kWarning : Severity::kError,
           format("{} failed for {}: {}.", test.passed ? "Measuring" : "The test kernel", where, error.what()),
           "Cure any other problem first. If there is none, see what `nvidia-smi` and `sudo dmesg` say of the GPU."});
    }
    if (extras.self_test && test.passed) add_self_test(*test.device, result);
  }
  if (extras.self_test && std::ranges::none_of(tests, &KernelTest::passed))
    result.findings.push_back({"self_test_failed", Severity::kError, "The self-test needs a GPU that works.",
                               "Cure the other problems first."});
  result.kernel_tests = std::move(tests);
}

}  // namespace

bool Examination::has_errors() const { return std::ranges::count(findings, Severity::kError, &Finding::severity) > 0; }

Examination examine(Extras extras) {
  const Loader loader;
  Examination result = {.software = find_software(loader)};
  result.hardware = find_hardware(loader);
  result.findings = judge_hardware(result.hardware, result.software);
  std::ranges::move(judge_software(result.software, result.hardware), std::back_inserter(result.findings));
  run_tests(result, extras);
  std::ranges::stable_sort(result.findings, {}, &Finding::severity);
  return result;
}

}  // namespace tenon::doctor
