#include <algorithm>

#include "base/cuda_version.h"
#include "base/version.h"
#include "command.h"
#include "console.h"
#include "doctor/examination.h"
#include "doctor/releases.h"
#include "json.h"
#include "platform/files.h"

namespace tenon::cli {
namespace {

using namespace platform;
using namespace doctor;
using Rows = std::vector<std::vector<std::string>>;

template <class Enum>
const char* word_for(Enum value, std::initializer_list<const char*> words) {
  return words.begin()[static_cast<size_t>(value)];
}

const char* source_of(const Software& one) { return word_for(one.place.source, {"system", "pip", "conda"}); }

bool is_tenons(const Software& one, const Examination& result) {
  return real_path(one.path) == real_path(result.nvrtc);
}

const Rates* measured_of(const FoundGpu& gpu, const Examination& result) {
  const auto found = result.measured.find(gpu.cuda_index.value_or(-1));
  return found != result.measured.end() ? &found->second : nullptr;
}

Json cuda_json(int cuda) { return cuda == 0 ? Json() : Json(cuda_version_text(cuda)); }

Json rates_json(const Rates& rates) {
  Json::Members operations;
  for (const auto& [precision, rate] : rates.operations) operations.emplace_back(name_of(precision), rate);
  return Json::object({{"operations_per_second", Json::object(operations)},
                       {"bytes_per_second", rates.bytes_per_second > 0 ? Json(rates.bytes_per_second) : Json()}});
}

Json gpu_json(const FoundGpu& gpu, const Examination& result) {
  const Rates* measured = measured_of(gpu, result);
  return Json::object(
      {{"cuda_index", gpu.cuda_index},
       {"nvidia_smi_index", gpu.smi_index},
       {"name", gpu.name},
       {"uuid", Json::or_null(gpu.uuid)},
       {"pci_address", Json::or_null(gpu.pci_address)},
       {"compute_capability", capability_text(gpu.capability)},
       {"memory_bytes", gpu.memory_bytes},
       {"multiprocessors", gpu.cuda_index ? Json(gpu.multiprocessors) : Json()},
       {"precisions", Json::array(precisions_of(gpu.capability), [](Precision one) { return name_of(one); })},
       {"peak", rates_json(peak_rates(gpu))},
       {"measured", measured != nullptr ? rates_json(*measured) : Json()}});
}

Json software_json(const Software& one, const Examination& result) {
  return Json::object({{"name", one.names().key},
                       {"version", Json::or_null(one.version)},
                       {"cuda", cuda_json(one.cuda)},
                       {"path", one.path},
                       {"source", source_of(one)},
                       {"default", one.taken},
                       {"used_by_tenon", is_tenons(one, result)},
                       {"driver_fit", Json::or_null(word_for(fit_of(one, result.hardware.driver),
                                                             {"", "too_old", "limited", "matched"}))},
                       {"load_error", Json::or_null(one.load_error)}});
}

Json findings_json(std::vector<Finding> findings, bool notes) {
  std::erase_if(findings, [&](const Finding& finding) { return (finding.severity == Severity::kNote) != notes; });
  return Json::array(findings, [](const Finding& finding) {
    return Json::object({{"id", finding.id},
                         {"severity", word_for(finding.severity, {"error", "warning", "note"})},
                         {"message", finding.message},
                         {"cure", finding.cure}});
  });
}

Json self_test_json(const SelfTest& test) {
  const auto check_json = [](const KernelCheck& check) {
    return Json::object({{"family", check.family},
                         {"variant", check.variant},
                         {"sample", check.sample},
                         {"failure", Json::or_null(check.failure)}});
  };
  return Json::object({{"cuda_index", test.device},
                       {"arch", test.arch},
                       {"nvrtc", cuda_json(test.nvrtc)},
                       {"kernels", Json::array(test.checks, check_json)},
                       {"network_ms", test.network_ms},
                       {"seconds", test.seconds}});
}

void print_examination_json(const Examination& result) {
  const DriverLibrary& driver = result.hardware.driver;
  const Json driver_json = Json::object({{"version", Json::or_null(driver.version)},
                                         {"cuda", cuda_json(driver.cuda)},
                                         {"path", driver.path},
                                         {"kernel_module", Json::or_null(result.hardware.machine.module_version)},
                                         {"stub", driver.is_stub}});
  const auto test_json = [](const KernelTest& test) {
    return Json::object(
        {{"cuda_index", test.device}, {"arch", test.arch}, {"compiled", test.compiled}, {"passed", test.passed}});
  };
  print_line(
      Json::object(
          {{"driver", driver.path.empty() ? Json() : driver_json},
           {"gpus", Json::array(result.hardware.gpus, [&](const auto& gpu) { return gpu_json(gpu, result); })},
           {"libraries", Json::array(result.software, [&](const auto& one) { return software_json(one, result); })},
           {"problems", findings_json(result.findings, false)},
           {"notes", findings_json(result.findings, true)},
           {"kernel_tests", Json::array(result.kernel_tests, test_json)},
           {"self_tests", Json::array(result.self_tests, self_test_json)}})
          .text());
}

void add_rates(const char* label, const Rates& rates, Rows& rows) {
  std::vector<std::string> parts;
  if (!rates.operations.empty())
    parts.push_back(
        join(rates.operations, ", ",
             [](const auto& rate) { return format("{} {:.1f}", name_of(rate.first), rate.second / 1e12); }) +
        " TOP/s");
  if (rates.bytes_per_second > 0) parts.push_back(format("memory {:.0f} GB/s", rates.bytes_per_second / 1e9));
  if (!parts.empty()) rows.push_back({label, join(parts, "; ")});
}

void print_gpu(const FoundGpu& gpu, const Examination& result) {
  print_line(format("\n{}: {}{}", printable(gpu.name),
                    gpu.cuda_index ? format("cuda:{}", *gpu.cuda_index) : "not seen by CUDA",
                    gpu.smi_index ? format(", GPU {} in nvidia-smi", *gpu.smi_index) : ""));
  Rows rows = {{"Identity", format("{} at {}", gpu.uuid, gpu.pci_address)},
               {"Capability", capability_text(gpu.capability) +
                                  (gpu.cuda_index ? format(", {} multiprocessors", gpu.multiprocessors) : "")},
               {"Memory", format_bytes(static_cast<double>(gpu.memory_bytes))},
               {"Precisions", join(precisions_of(gpu.capability), ", ", [](Precision one) { return name_of(one); })}};
  add_rates("Peak", peak_rates(gpu), rows);
  if (const Rates* measured = measured_of(gpu, result)) add_rates("Measured", *measured, rows);
  print_table(rows, "  ");
}

void print_software(const Examination& result) {
  if (result.software.empty()) return print_line("\nNo CUDA toolkit or NVIDIA library was found.");
  Rows rows = {{"Software", "Version", "CUDA", "From", "Taken by", "Driver", "Path"}};
  for (const Software& one : result.software) {
    std::vector<std::string> takers;
    if (one.taken) takers.emplace_back(one.product == Product::kToolkit ? "PATH" : "loader");
    if (is_tenons(one, result)) takers.emplace_back("Tenon");
    rows.push_back({std::string(one.names().title), one.version, one.cuda != 0 ? cuda_version_text(one.cuda) : "",
                    source_of(one), join(takers, ", "),
                    word_for(fit_of(one, result.hardware.driver), {"", "too old", "with limits", "matched"}),
                    one.path + (one.load_error.empty() ? "" : " (does not load)")});
  }
  print_line("");
  print_table(rows);
}

void print_self_test(const SelfTest& test) {
  print_line(format("\nSelf-test of tenon {} on cuda:{}, for {} with NVRTC {}, in {:.0f} s", version(), test.device,
                    test.arch, cuda_version_text(test.nvrtc), test.seconds));
  std::map<std::string, std::pair<int, int>> tallies;
  for (const KernelCheck& check : test.checks) {
    auto& [right, all] = tallies[check.family];
    right += check.failure.empty() ? 1 : 0, ++all;
  }
  Rows rows;
  for (const auto& [family, tally] : tallies)
    rows.push_back({family, format("{} of {} right", tally.first, tally.second)});
  print_table(rows, "  ");
  for (const KernelCheck& check : test.checks)
    if (!check.failure.empty())
      print_line(
          format("  FAILED: {} '{}' on {}: {}", check.family, check.variant, check.sample, printable(check.failure)));
  if (test.network_ms) print_line(format("  {} take {:.3f} ms.", test.network, *test.network_ms));
}

void print_examination(const Examination& result) {
  const DriverLibrary& driver = result.hardware.driver;
  if (driver.path.empty() || driver.is_stub)
    print_line(driver.is_stub ? "Driver: only a stub" : "Driver: none");
  else
    print_line(format("Driver: {}, for CUDA up to {} ({})",
                      driver.version.empty() ? "of unknown version" : printable(driver.version),
                      cuda_version_text(driver.cuda), printable(driver.path)));
  for (const FoundGpu& gpu : result.hardware.gpus) print_gpu(gpu, result);
  print_software(result);
  for (const Finding& finding : result.findings)
    print_line(format("\n{}: {}\n  {}", word_for(finding.severity, {"Error", "Warning", "Note"}),
                      printable(finding.message), printable(finding.cure)));
  print_line(result.kernel_tests.empty() ? "\nNo test kernel was compiled." : "");
  for (const KernelTest& test : result.kernel_tests) {
    const std::string outcome = test.passed      ? format("compiled, and ran correctly on cuda:{}", *test.device)
                                : !test.compiled ? "did not compile"
                                : test.device    ? format("compiled, but failed on cuda:{}", *test.device)
                                                 : "compiled, but there is no GPU to run it";
    print_line(format("A test kernel for {} {}.", test.arch, outcome));
  }
  for (const SelfTest& test : result.self_tests) print_self_test(test);
}

int run_doctor(const Arguments& arguments) {
  const Examination result = examine({arguments.has("--measure"), arguments.has("--self-test")});
  (arguments.has("--json") ? print_examination_json : print_examination)(result);
  if (arguments.has("--measure") && result.measured.empty()) notice("nothing was measured, for want of a working GPU");
  return result.has_errors() ? kFailed : kDone;
}

}  // namespace

Command doctor_command() {
  return {"doctor",
          "Check the GPUs, the driver and NVIDIA's libraries, and say how to cure what is wrong",
          {{{"--measure", "", "Also measure each GPU's arithmetic and bandwidth"},
            {"--self-test", "", "Also check every family of kernels on each GPU, and time a small network"},
            {"--json", "", "Report as JSON"}}},
          run_doctor};
}

}  // namespace tenon::cli
