#include "trtexec/reports.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/tensor.h"
#include "io/json.h"
#include "measure/benchmark.h"

namespace tenon::trtexec {
namespace {

using nlohmann::ordered_json;

constexpr int kJsonIndent = 2;

/// Of ascending samples, without interpolation.
double nearest_percentile(std::span<const double> sorted, double percent) {
  const auto above = static_cast<size_t>((100 - percent) * static_cast<double>(sorted.size()) / 100 + 1e-9);
  return sorted[sorted.size() - 1 - std::min(above, sorted.size() - 1)];
}

class Samples {
 public:
  explicit Samples(std::vector<double> values) : sorted_(std::move(values)) { std::ranges::sort(sorted_); }
  template <class Pick>
  Samples(std::span<const RunTimes> runs, Pick pick) : sorted_(runs.size()) {
    std::ranges::transform(runs, sorted_.begin(), pick);
    std::ranges::sort(sorted_);
  }
  Samples(std::span<const RunTimes> runs, Interval RunTimes::* part)
      : Samples(runs, [part](const RunTimes& run) { return (run.*part).ms; }) {}

  double sum() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0); }
  double mean() const { return sum() / static_cast<double>(sorted_.size()); }
  double median() const { return percentile(sorted_, 50); }
  double variation_percent() const {
    const double centre = mean();
    double squares = 0;
    for (const double value : sorted_) squares += (value - centre) * (value - centre);
    return centre > 0 ? 100 * std::sqrt(squares / static_cast<double>(sorted_.size())) / centre : 0;
  }
  std::string text(std::span<const double> percentiles) const {
    std::string text = format("min = {:.6g} ms, max = {:.6g} ms, mean = {:.6g} ms, median = {:.6g} ms", sorted_.front(),
                              sorted_.back(), mean(), median());
    for (const double percent : percentiles)
      text += format(", percentile({:g}%) = {:.6g} ms", percent, nearest_percentile(sorted_, percent));
    return text;
  }

 private:
  std::vector<double> sorted_;
};

struct LayerRow {
  std::string name;
  double total_ms = 0, mean_ms = 0, median_ms = 0, percent = 0;
};

std::vector<LayerRow> layer_rows(const Program& program, const std::vector<std::vector<double>>& samples) {
  std::vector<LayerRow> rows;
  double total_ms = 0;
  for (std::string& name : layer_names(program)) {
    const Samples times(samples[rows.size()]);
    rows.push_back({std::move(name), times.sum(), times.mean(), times.median()});
    total_ms += times.sum();
  }
  for (LayerRow& row : rows) row.percent = total_ms > 0 ? 100 * row.total_ms / total_ms : 0;
  return rows;
}

size_t run_count(const std::vector<std::vector<double>>& samples) { return samples.empty() ? 0 : samples[0].size(); }

std::string values_text(const Tensor& tensor) {
  if (!is_float(tensor.dtype()) && tensor.dtype() != DType::kU64) return join(to_integers(tensor), " ");
  return join(to_doubles(tensor), " ", [](double value) { return format("{:.6g}", value); });
}

ordered_json values_json(const Tensor& tensor) {
  if (!is_float(tensor.dtype()) && tensor.dtype() != DType::kU64) return to_integers(tensor);
  std::vector<double> values = to_doubles(tensor);
  if (size_of(tensor.dtype()) < 8)
    for (double& value : values) value = json_float(static_cast<float>(value));
  return values;
}

ordered_json tensor_json(const Program& program, const TensorInfo& tensor) {
  const Address& start = program.buffers[tensor.buffer].start;
  const std::string name = start.space == Address::Space::kInput    ? program.signature.inputs[start.port].name
                           : start.space == Address::Space::kOutput ? program.signature.outputs[start.port].name
                                                                    : format("buffer {}", tensor.buffer);
  return {{"Name", name},
          {"Location", "Device"},
          {"Dimensions", typical(tensor.shape)},
          {"Format/Datatype", name_of(tensor.dtype)}};
}

}  // namespace

void log_performance(const Measurement& measurement, const Options& options, const Log& log) {
  const std::span<const RunTimes> runs = measurement.runs;
  double end_ms = 0;
  for (const RunTimes& run : runs) end_ms = std::max(end_ms, run.download.end_ms());
  const double wall_s = (end_ms - runs.front().upload.start_ms) / 1000;
  log.info(format("Warmup completed {} queries over {:g} ms", measurement.warm_up_runs, options.run.warm_up_ms));
  log.info(format("Timing trace has {} queries over {:.6g} s\n\n=== Trace details ===", runs.size(), wall_s));
  const size_t group = options.runs_per_average;
  for (std::span rest = runs; rest.size() >= group; rest = rest.subspan(group)) {
    const std::span part = rest.first(group);
    log.info(format("Average on {} runs - GPU latency: {:.6g} ms - Host latency: {:.6g} ms (enqueue {:.6g} ms)", group,
                    Samples(part, &RunTimes::compute).mean(), Samples(part, &RunTimes::latency_ms).mean(),
                    Samples(part, &RunTimes::enqueue).mean()));
  }

  const Samples enqueue(runs, &RunTimes::enqueue), upload(runs, &RunTimes::upload), compute(runs, &RunTimes::compute),
      download(runs, &RunTimes::download);
  log.info(format("\n=== Performance summary ===\nThroughput: {:.6g} qps", static_cast<double>(runs.size()) / wall_s));
  log.info("Latency: " + Samples(runs, &RunTimes::latency_ms).text(options.percentiles));
  log.info("Enqueue Time: " + enqueue.text(options.percentiles));
  log.info("H2D Latency: " + upload.text(options.percentiles));
  log.info("GPU Compute Time: " + compute.text(options.percentiles));
  log.info("D2H Latency: " + download.text(options.percentiles));
  log.info(format("Total Host Walltime: {:.6g} s\nTotal GPU Compute Time: {:.6g} s", wall_s, compute.sum() / 1000));

  if (enqueue.median() > 0.8 * compute.median())
    log.warning("* Enqueuing takes nearly as long as computing, so the host may be what limits the throughput.");
  if (std::max(upload.median(), download.median()) >= compute.median())
    log.warning(
        "* A copy takes longer than computing, so the bus limits the throughput. --noDataTransfers leaves copies out.");
  if (compute.variation_percent() > 2.5)
    log.warning(format("* The compute time is unsteady: its coefficient of variation is {:.6g}%.",
                       compute.variation_percent()));
  if (options.run.streams > 1)
    log.warning("* Streams share the GPU, which lengthens each one's latency. Judge them by the throughput.");
}

std::string times_json(const Measurement& measurement) {
  ordered_json runs = ordered_json::array();
  for (const RunTimes& run : measurement.runs) {
    ordered_json& entry = runs.emplace_back();
    for (const auto& [name, interval] :
         {std::pair("Enq", run.enqueue), {"H2d", run.upload}, {"Compute", run.compute}, {"D2h", run.download}}) {
      entry[format("start{}Ms", name)] = interval.start_ms;
      entry[format("end{}Ms", name)] = interval.end_ms();
    }
    entry.update({{"h2dMs", run.upload.ms},
                  {"computeMs", run.compute.ms},
                  {"d2hMs", run.download.ms},
                  {"latencyMs", run.latency_ms()}});
  }
  return printed_json(runs, kJsonIndent);
}

std::vector<std::string> layer_names(const Program& program) {
  std::vector<std::string> names;
  std::map<std::string, int> uses;
  for (const Step& step : program.steps) {
    const std::string name = step.info.origins.empty() ? step.info.name : join(step.info.origins, " + ");
    const int use = ++uses[name];
    names.push_back(use == 1 ? name : format("{} ({})", name, use));
  }
  return names;
}

std::string layer_info_json(const Program& program) {
  const std::vector<std::string> names = layer_names(program);
  const auto list = [&](std::span<const TensorInfo> tensors) {
    ordered_json entries = ordered_json::array();
    for (const TensorInfo& tensor : tensors) entries.push_back(tensor_json(program, tensor));
    return entries;
  };
  ordered_json layers = ordered_json::array(), bindings = ordered_json::array();
  for (const Step& step : program.steps) {
    const StepInfo& info = step.info;
    const std::span<const TensorInfo> tensors = info.tensors;
    const size_t written = std::min<size_t>(tensors.size(), 1);
    layers.push_back({{"Name", names[layers.size()]},
                      {"LayerType", info.primitive},
                      {"Inputs", list(tensors.subspan(written))},
                      {"Outputs", list(tensors.first(written))},
                      {"TacticName", info.variant},
                      {"TacticValue", format("{:#018x}", step.kernel)},
                      {"Precision", info.precision}});
  }
  for (const std::vector<Port>* ports : {&program.signature.inputs, &program.signature.outputs})
    for (const Port& port : *ports) bindings.push_back(port.name);
  return printed_json({{"Layers", layers}, {"Bindings", bindings}}, kJsonIndent);
}

void log_profile(const Program& program, const std::vector<std::vector<double>>& samples, const Log& log) {
  const auto log_row = [&](const LayerRow& row) {
    log.info(format("{:11.2f}{:13.4f}{:13.4f}{:10.1f}   {}", row.total_ms, row.mean_ms, row.median_ms, row.percent,
                    printable(row.name)));
  };
  log.info(format("\n=== Profile ({} iterations ) ===\n   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer",
                  run_count(samples)));
  LayerRow total = {.name = "Total", .percent = 100};
  for (const LayerRow& row : layer_rows(program, samples)) {
    if (row.total_ms > 0) log_row(row);
    total.total_ms += row.total_ms, total.mean_ms += row.mean_ms, total.median_ms += row.median_ms;
  }
  log_row(total);
}

std::string profile_json(const Program& program, const std::vector<std::vector<double>>& samples) {
  ordered_json entries = ordered_json::array();
  entries.emplace_back()["count"] = run_count(samples);
  for (const LayerRow& row : layer_rows(program, samples)) {
    entries.push_back({{"name", row.name},
                       {"timeMs", row.total_ms},
                       {"averageMs", row.mean_ms},
                       {"medianMs", row.median_ms},
                       {"percentage", row.percent}});
  }
  return printed_json(entries, kJsonIndent);
}

void log_outputs(const Signature& signature, const TensorMap& outputs, const Log& log) {
  log.info("Output Tensors:");
  for (const Port& port : signature.outputs) {
    const Tensor& tensor = outputs.at(port.name);
    log.info(format("{}: ({})\n{}", printable(port.name), join(tensor.shape(), "x"), values_text(tensor)));
  }
}

std::string outputs_json(const Signature& signature, const TensorMap& outputs) {
  ordered_json entries = ordered_json::array();
  for (const Port& port : signature.outputs) {
    const Tensor& tensor = outputs.at(port.name);
    entries.push_back(
        {{"name", port.name}, {"dimensions", join(tensor.shape(), "x")}, {"values", values_json(tensor)}});
  }
  return printed_json(entries);
}

}  // namespace tenon::trtexec
