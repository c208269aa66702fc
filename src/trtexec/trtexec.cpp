#include "trtexec/trtexec.h"

#include <algorithm>

#include "compiler/quantization_record.h"
#include "driver/device.h"
#include "measure/benchmark.h"
#include "pipeline/output_paths.h"
#include "pipeline/stopwatch.h"
#include "trtexec/network.h"
#include "trtexec/reports.h"
#include "trtexec/shapes.h"

namespace tenon::trtexec {
namespace {

constexpr int kFewestProfiledRuns = 10, kMostProfiledRuns = 200;

/// All are opened before any work, so that a path which cannot be written costs no build.
class OutputFiles {
 public:
  OutputFiles(const Options& options, const ModelFile& file) {
    std::vector<std::string> taken = options.plugins;
    taken.insert(taken.end(), {options.onnx, options.load_engine, options.calibration_cache});
    for (const auto& [name, path] : options.input_files) taken.push_back(path);
    if (file.model) std::ranges::move(files_of(*file.model), std::back_inserter(taken));
    for (const std::string& path : {options.save_engine, options.export_times, options.export_profile,
                                    options.export_layer_info, options.export_output}) {
      if (path.empty()) continue;
      if (std::ranges::any_of(taken, [&](const std::string& other) { return is_same_place(path, other); }))
        fail(ErrorCode::kInvalidArgument, "writing {} would overwrite another of this command's files", quote(path));
      taken.push_back(path);
      files_.try_emplace(path, path);
    }
  }

  /// Does nothing without a path.
  void write(const std::string& path, const std::function<Bytes()>& content) {
    if (path.empty()) return;
    files_.at(path).write(content().span());
    files_.at(path).commit();
  }
  void write_json(const std::string& path, const std::function<std::string()>& json) {
    write(path, [&] { return Bytes::own(json() + "\n"); });
  }

 private:
  std::map<std::string, AtomicFile> files_;
};

ModelFile open_given(const Options& options) {
  ModelFile file = ModelFile::open(options.has("loadEngine") ? options.load_engine : options.onnx);
  if (file.engine.has_value() == options.has("loadEngine")) return file;
  fail(ErrorCode::kInvalidArgument, "{} is {}", quote(file.engine ? options.onnx : options.load_engine),
       file.engine ? "an engine. Give it with --loadEngine" : "an ONNX model. Give it with --onnx");
}

class Execution {
 public:
  Execution(const Options& options, BuildEnvironment environment, const Log& log)
      : options_(options),
        log_(log),
        engine_{.environment = std::move(environment)},
        job_{open_given(options)},
        outputs_(options, job_.file) {}

  void run() && {
    choose_device();
    if (job_.file.model)
      build();
    else
      take_engine();
    const bool runs = !options_.has("skipInference");
    if (runs) load();
    if (options_.has("dumpLayerInfo") || options_.has("exportLayerInfo")) report_layers();
    if (runs) return infer();
    for (const char* flag : {"dumpProfile", "dumpOutput", "exportTimes", "exportProfile", "exportOutput"})
      if (options_.has(flag)) log_.warning(format("--{} has no effect with --skipInference", flag));
  }

 private:
  void choose_device() {
    if (options_.has("noBuilderCache")) engine_.environment.cache_folder.clear();
    engine_.device = "cpu";
    if (!has_gpu() && !options_.has("device")) return;
    const DeviceInfo& device = device_info(options_.device);
    engine_.device = format("cuda:{}", options_.device);
    log_.info(format("=== Device Information ===\nSelected Device: {}\nCompute Capability: {}.{}\nSMs: {}",
                     printable(device.name), device.capability / 10, device.capability % 10, device.multiprocessors));
  }

  void refuse_outputs_if_made_up(Scales scales) const {
    if (scales != Scales::kMadeUp || options_.has("skipInference")) return;
    for (const char* flag : {"dumpOutput", "exportOutput"}) {
      if (!options_.has(flag)) continue;
      fail(ErrorCode::kInvalidArgument,
           "the engine's 8-bit scales are made up, so it is for timing only and --{} would show nothing of meaning. "
           "Build it with --calib, or from a model with Q/DQ nodes",
           flag);
    }
  }

  void take_engine() {
    job_ = job_to_time(job_.file, engine_);
    const Scales scales = scales_of(*job_.file.engine);
    refuse_outputs_if_made_up(scales);
    if (scales == Scales::kMadeUp && job_.request.environment.device) log_.warning(kTimingOnlyWarning);
  }

  void build() {
    const Stopwatch watch;
    job_ = job_from_flags(job_.file, options_, engine_, log_);
    refuse_outputs_if_made_up(scales_of(*job_.file.model));
    if (!job_.request.environment.device && job_.request.environment.architectures.empty()) {
      if (!options_.has("saveEngine") && !options_.has("skipInference")) return;
      fail(ErrorCode::kNoDevice,
           "there is no GPU to build for. Name those that will run the engine, as in --arch=sm_80,sm_90a\n{}",
           why_no_gpu());
    }
    log_.info(format("Precision: {}", name_of(job_.request.options.precision)));
    const Bytes bytes = serialize_engine(build_contents(job_, engine_));
    log_.info(format("Engine built in {:.6g} sec.\nCreated engine with size: {:.6g} MiB", watch.seconds(),
                     static_cast<double>(bytes.size()) / (1 << 20)));
    outputs_.write(options_.save_engine, [&] { return Bytes(bytes); });
    job_.file = {.engine = EngineFile(bytes, options_.onnx)};
    job_.request.environment.architectures.clear();
  }

  void load() {
    const std::optional<int> device = job_.request.environment.device;
    if (!device) {
      log_.warning(format("Running on the CPU, so the times below are not a GPU's: {}", why_no_gpu()));
      executor_ = open_executor(job_.file, job_.request);
      return;
    }
    const EngineFile engine = engine_for_device(job_.file, job_.request);
    const Stream stream(*device);  // Makes the CUDA context, which is no part of the load.
    const Stopwatch watch;
    executor_ = gpu_executor(
        engine_from_file(engine, *device, {.graphs = !options_.has("noCudaGraph"), .branches = options_.branches}));
    log_.info(format("Engine deserialized in {:.6g} sec.", watch.seconds()));
  }

  Program network() const {
    if (executor_ && executor_->engine()) return program_of(*executor_->engine());
    if (job_.file.engine && job_.file.engine->plan_count() > 0)
      return job_.file.engine->plan_outline(0).programs.front();
    const Graph graph = graphs_for_cpu(job_.file, job_.request).programs.front().graph;
    Program program = {.signature = signature_of(graph)};
    for (const Node& node : graph.nodes) program.steps.push_back({.info = describe_node(graph, node)});
    return program;
  }

  void report_layers() {
    const Program program = network();
    if (options_.has("dumpLayerInfo"))
      log_.info("Layer Information:\nLayers:\n" + join(layer_names(program), "\n", printable));
    outputs_.write_json(options_.export_layer_info, [&] { return layer_info_json(program); });
  }

  void infer() {
    const Signature& signature = executor_->signature();
    const TensorMap inputs = make_inputs(signature, options_, log_);
    log_.info("Starting inference");
    const Measurement measurement = measure(*executor_, inputs, options_.run);
    log_performance(measurement, options_, log_);
    outputs_.write_json(options_.export_times, [&] { return times_json(measurement); });
    if (options_.has("dumpOutput") || options_.has("exportOutput")) {
      const TensorMap results = executor_->run(inputs);
      if (options_.has("dumpOutput")) log_outputs(signature, results, log_);
      outputs_.write_json(options_.export_output, [&] { return outputs_json(signature, results); });
    }
    if (options_.has("dumpProfile") || options_.has("exportProfile"))
      profile(inputs, std::clamp<int64_t>(std::ssize(measurement.runs), kFewestProfiledRuns, kMostProfiledRuns));
  }

  void profile(const TensorMap& inputs, int64_t runs) {
    Program program;
    std::vector<std::vector<double>> samples;
    if (const Engine* engine = executor_->engine()) {
      Context context(*engine);
      program = program_of(*engine);
      samples = sample_steps(context, upload_ports(context, inputs), {.iterations = static_cast<int>(runs)});
    } else {
      for (const LayerTime& layer :
           benchmark(job_.file, job_.request, {.timing = {1}, .layers = true, .inputs = inputs}).layers)
        program.steps.push_back({.info = layer.info}), samples.push_back({layer.median_ms});
    }
    if (options_.has("dumpProfile")) log_profile(program, samples, log_);
    outputs_.write_json(options_.export_profile, [&] { return profile_json(program, samples); });
  }

  const Options& options_;
  const Log& log_;
  EngineOptions engine_;
  BuildJob job_;
  OutputFiles outputs_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace

void execute(const Options& options, BuildEnvironment environment, const Log& log) {
  for (const std::string& note : options.notes) log.warning(note);
  if (!options.has("dryRun")) Execution(options, std::move(environment), log).run();
}

}  // namespace tenon::trtexec
