#include <algorithm>

#include "api/widening.h"
#include "bench_frames.h"
#include "console.h"
#include "layers.h"
#include "measure/benchmark.h"
#include "options.h"
#include "report/hardware.h"

namespace tenon::cli {
namespace {

constexpr int kMostIterations = 100'000'000;

double throughput(const Benchmark& result) { return 1000 * static_cast<double>(result.batch()) / result.mean_ms(); }

/// What the kernels would take if each ran at the GPU's peak arithmetic or bandwidth. Nothing on the CPU.
std::optional<double> roofline_ms(const Benchmark& result, std::optional<int> device) {
  if (!device) return std::nullopt;
  const report::Peaks peaks = report::peaks_of(result.arch, device);
  double us = 0;
  for (const StepInfo& step : result.steps) us += report::roofline_us(step, peaks);
  return us / 1000;
}

void print_json(const Benchmark& result, const BenchmarkOptions& options, std::optional<double> roofline) {
  const auto input_json = [](const auto& input) {
    return Json::object({{"name", input.first},
                         {"dtype", name_of(input.second.dtype())},
                         {"shape", Json::array(input.second.shape())}});
  };
  Json::Members members = {{"device", result.device},
                           {"arch", result.arch.empty() ? Json() : Json(result.arch)},
                           {"inputs", Json::array(result.inputs, input_json)},
                           {"iterations", result.run_ms.size()},
                           {"copies", options.timing.host_copies},
                           {"median_ms", percentile(result.run_ms, 50)},
                           {"p90_ms", percentile(result.run_ms, 90)},
                           {"p99_ms", percentile(result.run_ms, 99)},
                           {"min_ms", result.run_ms.front()},
                           {"max_ms", result.run_ms.back()},
                           {"mean_ms", result.mean_ms()},
                           {"batch", result.batch()},
                           {"throughput", throughput(result)},
                           {"kernels", result.kernels},
                           {"roofline_ms", roofline ? Json(*roofline) : Json()},
                           {"load_ms", result.load_ms},
                           {"gpu_memory_bytes", result.gpu_memory_bytes},
                           {"weight_bytes", result.weight_bytes}};
  if (options.layers) {
    members.emplace_back("layers", Json::array(result.layers, [](const LayerTime& layer) {
                           Json::Members fields = layer_members(layer.info);
                           fields.emplace_back("median_ms", layer.median_ms);
                           return Json::object(fields);
                         }));
  }
  print_line(Json::object(members).text());
}

void print_layers(const std::vector<LayerTime>& layers) {
  double total_ms = 0;
  for (const LayerTime& layer : layers) total_ms += layer.median_ms;
  std::vector<std::vector<std::string>> rows = {
      {"       us", " share", "TFLOP/s", "   GB/s", "Layer", "Type", "Kernel", "Nodes"}};
  for (const auto& [info, ms] : layers) {
    const auto rate = [time = ms](double amount, double per_ms) {
      return amount > 0 && time > 0 ? format("{:7.1f}", amount / time / per_ms) : "";
    };
    rows.push_back({format("{:9.1f}", 1000 * ms), format("{:5.1f}%", total_ms > 0 ? 100 * ms / total_ms : 0.0),
                    rate(info.flops, 1e9), rate(info.bytes, 1e6)});
    std::ranges::move(layer_cells(info), std::back_inserter(rows.back()));
  }
  print_table(rows);
  print_line(format("{:9.1f}  in all, one at a time\n", 1000 * total_ms));
}

void print_text(const Benchmark& result, const BenchmarkOptions& options) {
  if (options.layers) print_layers(result.layers);
  const bool gpu = !result.arch.empty();
  const auto bytes = [](int64_t count) { return format_bytes(static_cast<double>(count)); };
  const std::string_view copies = !gpu ? "" : options.timing.host_copies ? ", with copies" : ", without copies";
  print_table({{"Device", gpu ? format("{} ({})", result.device, result.arch) : result.device},
               {"Inputs", join(result.inputs, ", ",
                               [](const auto& input) { return input.first + " " + describe(input.second); })},
               {"Runs", format("{}{}", result.run_ms.size(), copies)},
               {"Latency", format("median {:.3f} ms, p90 {:.3f}, p99 {:.3f}, min {:.3f}, max {:.3f}",
                                  percentile(result.run_ms, 50), percentile(result.run_ms, 90),
                                  percentile(result.run_ms, 99), result.run_ms.front(), result.run_ms.back())},
               {"Throughput", format("{:.1f} per second at batch {}", throughput(result), result.batch())},
               {"Kernels", format("{}", result.kernels)},
               {"Load", format("{:.0f} ms, with the first run", result.load_ms)},
               {"Memory", format("{} of weights{}", bytes(result.weight_bytes),
                                 gpu ? format(", {} of the GPU's in all", bytes(result.gpu_memory_bytes)) : "")}});
}

/// Given inputs that overflow are timed on an engine that does not.
Benchmark benchmark_widening(BuildJob job, const BenchmarkOptions& options) {
  while (true) {
    try {
      return benchmark(job.file, job.request, options);
    } catch (const Overflow& overflow) {
      if (!can_rebuild(job, {})) throw;
      const std::optional<OverflowCure> cure = cure_overflow(job, job.request.options, overflow, options.inputs);
      if (!cure) throw;
      announce_rebuild(job, cure->why);
      job.request.options = cure->options;
      job.file = {.model = job.file.source()};
    }
  }
}

int bench(const Arguments& arguments) {
  check_values(arguments);
  BenchmarkOptions options{.launch = {.graphs = !arguments.has("--no-graphs"),
                                      .dependent_launch = !arguments.has("--no-dependent-launch"),
                                      .branches = !arguments.has("--no-branches")},
                           .layers = arguments.has("--layers")};
  options.timing.iterations = count_from(arguments, "--iterations", options.timing.iterations, kMostIterations);
  if (benches_frames(arguments)) return bench_frames(arguments, options.timing.iterations);
  options.timing.host_copies = arguments.has("--copies");
  const ModelFile given = ModelFile::open(*arguments.get("FILE"));
  EngineOptions building = options_from(arguments);
  if (given.engine) building.build.forget("shapes");
  BuildJob job = run_job(given, building, job_to_time);
  auto& [file, request, files_read] = job;
  options.inputs = read_inputs(arguments);
  if (file.model) {
    request.options.import.known_inputs = options.inputs;
    if (!options.inputs.empty()) request.check.probes = {options.inputs};
  } else {
    for (const auto& [name, ranges] : shapes_from(arguments)) {
      std::vector<int64_t>& shape = options.shapes[name];
      for (const DimRange& range : ranges) {
        if (range.min != range.max || !options.inputs.empty()) {
          wrong_usage("with an engine, --shape picks the sizes of random inputs: give no range, and no inputs");
        }
        shape.push_back(range.typical);
      }
    }
  }
  const Benchmark result = benchmark_widening(job, options);
  if (arguments.has("--json"))
    print_json(result, options, roofline_ms(result, request.environment.device));
  else
    print_text(result, options);
  return kDone;
}

}  // namespace

Command bench_command() {
  return {"bench",
          "Time a model or an engine, on random inputs unless some are given",
          {{file_option(),
            {"--iterations", "N", "The number of timed runs (default: 100)"},
            {"--copies", "", "Also time copying the inputs to the GPU and the outputs back"},
            {"--layers", "", "Also time each kernel"},
            {"--no-graphs", "", "Launch the kernels one by one"},
            {"--no-dependent-launch", "", "Start no kernel before those it depends on have ended"},
            {"--no-branches", "", "Run no kernels side by side"},
            json_option()},
           input_options(),
           frame_bench_options(),
           build_options()},
          bench};
}

}  // namespace tenon::cli
