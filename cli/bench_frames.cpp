#include "bench_frames.h"

#include <algorithm>

#include "console.h"
#include "driver/device.h"
#include "json.h"
#include "measure/benchmark.h"
#include "measure/frame_benchmark.h"
#include "options.h"
#include "perception/detection/stage.h"

namespace tenon::cli {
namespace {

constexpr int kMostTimedBatch = 4096;

FrameBenchmarkOptions frame_benchmark_from(const Arguments& arguments, int iterations) {
  for (const char* option :
       {"--copies", "--layers", "--no-graphs", "--no-dependent-launch", "--no-branches", "--inputs", "--input"}) {
    if (arguments.has(option)) wrong_usage("{} is for the network alone, so it does not go with --frame", option);
  }
  ImageChoices size;
  parse_option("--frame", [&] { choose(size, "crop", *arguments.get("--frame")); });
  FrameBenchmarkOptions options{
      .size = size.crop.value(),
      .format = choice_from<PixelFormat>(arguments, "--frame-format", kPixelFormatNames).value_or(PixelFormat::kRgb),
      .place = choice_from<FramePlace>(arguments, "--frame-memory", kFramePlaceNames).value_or(FramePlace::kPinned),
      .batch = count_from(arguments, "--frame-batch", 1, kMostTimedBatch),
      .iterations = iterations};
  if (const auto path = arguments.get("--frame-image")) options.picture = read_image(*path);
  return options;
}

void report(const FrameBenchmark& result, const FrameBenchmarkOptions& options, const Engine* engine, bool as_json) {
  const std::string device = engine != nullptr ? device_info(engine->device()).name : "cpu";
  const std::string_view pixels = kPixelFormatNames.at(static_cast<size_t>(options.format));
  const std::string_view memory = kFramePlaceNames.at(engine != nullptr ? static_cast<size_t>(options.place) : 0);
  const PipelineStats& spent = result.stages;
  const double to_ms = 1000.0 / options.iterations;
  const std::vector<std::pair<std::string, double>> stages = {{"upload", to_ms * spent.upload_seconds},
                                                              {"preprocess", to_ms * spent.preprocess_seconds},
                                                              {"network", to_ms * spent.network_seconds},
                                                              {"decode", to_ms * spent.decode_seconds},
                                                              {"download", to_ms * spent.download_seconds}};
  const double median = percentile(result.run_ms, 50);
  const double p99 = percentile(result.run_ms, 99);
  if (as_json) {
    print_line(Json::object({{"device", device},
                             {"frame", Json::array(std::array{options.size.height, options.size.width})},
                             {"format", pixels},
                             {"memory", memory},
                             {"batch", options.batch},
                             {"iterations", options.iterations},
                             {"median_ms", median},
                             {"p99_ms", p99},
                             {"min_ms", result.run_ms.front()},
                             {"stages_ms", Json::object({stages.begin(), stages.end()})},
                             {"preprocess_ms", result.preprocess_ms},
                             {"preprocess_bytes", result.preprocess_bytes}})
                   .text());
    return;
  }
  print_table(
      {{"Device", device},
       {"Frames",
        format("{} of {}x{} {}, in {} memory", options.batch, options.size.height, options.size.width, pixels, memory)},
       {"Latency",
        format("median {:.3f} ms, p99 {:.3f}, min {:.3f}, to results on the host", median, p99, result.run_ms.front())},
       {"Stages", join(stages, ", ", [](const auto& stage) { return format("{} {:.3f}", stage.first, stage.second); })},
       {"Preprocessing", format("{:.3f} ms alone, {:.1f} GB/s", result.preprocess_ms,
                                static_cast<double>(result.preprocess_bytes) / result.preprocess_ms / 1e6)}});
}

}  // namespace

std::vector<Option> frame_bench_options() {
  return in_group("Frames",
                  {{"--frame", "HEIGHTxWIDTH", "Time frames of this size all the way to their results on the host"},
                   {"--frame-format", "FORMAT", "rgb (default), bgr, gray or nv12"},
                   {"--frame-memory", "PLACE",
                    "pinned (default), host, device, or in-place for pinned memory that is not uploaded"},
                   {"--frame-batch", "N", "The frames in each run (default: 1)"},
                   {"--frame-image", "FILE", "What the frames show (default: noise)"}});
}

bool benches_frames(const Arguments& arguments) {
  if (arguments.has("--frame")) return true;
  for (const Option& option : frame_bench_options()) {
    if (arguments.has(option.name)) wrong_usage("{} needs --frame, as in --frame 1080x1920", option.name);
  }
  return false;
}

int bench_frames(const Arguments& arguments, int iterations) {
  const FrameBenchmarkOptions options = frame_benchmark_from(arguments, iterations);
  auto [file, request, files_read] =
      run_job(ModelFile::open(*arguments.get("FILE")), options_from(arguments), job_to_time);
  request.add_stages = [&](Graphs& graphs) {
    if (!add_stages_if_detector(graphs, {}, notice)) add_classifier_stage(graphs, {}, notice);
  };
  const std::shared_ptr<Executor> executor = open_executor(file, request);
  PipelineOptions pipeline_options;
  if (executor->find_program(kDecodeProgram) != nullptr) {
    pipeline_options.decode_inputs = decode_inputs(saved_detector(executor->settings()));
  }
  report(benchmark_frames(executor, pipeline_options, options), options, executor->engine(), arguments.has("--json"));
  return kDone;
}

}  // namespace tenon::cli
