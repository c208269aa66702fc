#include "quantize/simulator.h"

#include <algorithm>
#include <cmath>

#include "quantize/partial_run.h"

namespace tenon::quantization {
namespace {

struct Moments {
  double count = 0;
  double sum = 0;
  double squares = 0;

  void add(double value) { count += 1, sum += value, squares += value * value; }
  /// The sum of the squared distances from the mean.
  double scatter() const { return count == 0 ? 0 : std::max(0.0, squares - sum * sum / count); }
};

/// Over the elements that are finite in `expected`: a model may mask some scores with an infinity.
double squared_distance(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return HUGE_VAL;
  const Tensor a = convert(actual, DType::kF32), b = convert(expected, DType::kF32);
  const float *const x = a.elements<float>().data(), *const y = b.elements<float>().data();
  double total = 0;
  for (int64_t i = 0; i < a.count(); ++i)
    if (std::isfinite(y[i])) total += double{x[i] - y[i]} * (x[i] - y[i]);
  return std::isnan(total) ? HUGE_VAL : total;
}

/// The means, shrunk by the share of their size that is only the noise of having few samples.
std::vector<float> shrunk_means(const std::vector<Moments>& channels) {
  double size = 0, noise = 0;
  for (const Moments& channel : channels) {
    if (channel.count < 2) return {};
    size += std::pow(channel.sum / channel.count, 2);
    noise += channel.scatter() / (channel.count - 1) / channel.count;
  }
  if (!(size > noise)) return {};
  std::vector<float> means;
  means.reserve(channels.size());
  for (const Moments& channel : channels)
    means.push_back(static_cast<float>(channel.sum / channel.count * (1 - noise / size)));
  return means;
}

}  // namespace

Simulator::Simulator(const Network& network, const Placement& placement, const WeightRule& rule,
                     const BuildEnvironment& environment, const TiedScales& tied)
    : placement_(placement), environment_(environment), network_(switch_network(network, placement, rule, tied)) {
  if (environment.device) on_gpu_ = open_runner(network_.graph, environment);
}

Choice Simulator::all_float(const std::vector<Grid>& grids) const {
  const size_t layers = placement_.layers.size();
  return {std::vector<bool>(layers), grids, std::vector<std::vector<float>>(layers)};
}

Simulator::Trial Simulator::start(const Sample& sample, const TensorMap& float_settings) const {
  const auto with = [inputs = sample.read()](TensorMap settings) {
    settings.insert(inputs.begin(), inputs.end());
    return settings;
  };
  if (!on_gpu_) {
    const auto run = std::make_shared<PartialRun>(network_, with(float_settings));
    return [run](const TensorMap& settings, const std::vector<ValueId>& wanted) { return run->run(settings, wanted); };
  }
  return [this, with](const TensorMap& settings, const std::vector<ValueId>& wanted) {
    const TensorMap outputs = on_gpu_(with(settings));
    std::vector<Tensor> results;
    results.reserve(wanted.size());
    for (const ValueId id : wanted)
      results.push_back(outputs.at(std::ranges::find(network_.graph.outputs, id, &NamedValue::value)->name));
    return results;
  };
}

std::vector<double> Simulator::errors(const std::vector<Choice>& choices, std::span<const Sample> samples,
                                      std::string_view title) const {
  if (choices.empty()) return {};
  const std::vector<ValueId>& measured = network_.measured;
  const TensorMap float_settings = settings_for(network_, placement_, all_float(choices.front().grids));
  std::vector<Moments> spreads(measured.size());
  std::vector<std::vector<double>> distances(choices.size(), std::vector<double>(measured.size()));
  for_each_sample(samples, title, environment_, [&](const Sample& sample) {
    const Trial trial = start(sample, float_settings);
    const std::vector<Tensor> expected = trial(float_settings, measured);
    for (size_t part = 0; part < measured.size(); ++part) {
      for (const double value : to_doubles(expected[part])) {
        if (std::isnan(value)) {
          fail(ErrorCode::kInvalidArgument,
               "the float model gives NaN on {}. Check that sample and the model's weights.", sample.name);
        }
        if (std::isfinite(value)) spreads[part].add(value);
      }
    }
    for (size_t choice = 0; choice < choices.size(); ++choice) {
      const std::vector<Tensor> actual = trial(settings_for(network_, placement_, choices[choice]), measured);
      for (size_t part = 0; part < measured.size(); ++part)
        distances[choice][part] += squared_distance(actual[part], expected[part]);
    }
  });

  std::vector<double> errors(choices.size());
  for (size_t part = 0; part < measured.size(); ++part) {
    // An output that never varies is measured against its size.
    const double unit =
        spreads[part].scatter() > 1e-9 * spreads[part].squares ? spreads[part].scatter() : spreads[part].squares;
    for (size_t choice = 0; choice < choices.size(); ++choice)
      if (distances[choice][part] > 0)
        errors[choice] = std::max(errors[choice], std::sqrt(distances[choice][part] / unit));
  }
  return errors;
}

std::vector<double> Simulator::leads(std::span<const Sample> samples) const {
  if (network_.measured.size() != 1) return {};
  const TensorMap settings = settings_for(network_, placement_, all_float(std::vector<Grid>(placement_.sites.size())));
  Moments spread;
  std::vector<double> leads;
  for_each_sample(samples, "Measuring the scores", environment_, [&](const Sample& sample) {
    const Tensor result = start(sample, settings)(settings, network_.measured).front();
    const int64_t classes = result.rank() > 1 ? result.count() / std::max<int64_t>(result.shape()[0], 1) : 0;
    std::vector<double> scores = to_doubles(result);
    if (classes < 2 || !std::ranges::all_of(scores, [](double score) { return std::isfinite(score); })) return;
    for (const double score : scores) spread.add(score);
    for (auto row = scores.begin(); row != scores.end(); row += classes) {
      std::partial_sort(row, row + 2, row + classes, std::greater());
      leads.push_back(row[0] - row[1]);
    }
  });
  if (!(spread.scatter() > 0)) return {};
  for (double& lead : leads) lead /= std::sqrt(spread.scatter() / spread.count);
  return leads;
}

std::vector<std::vector<float>> Simulator::corrections(const std::vector<Grid>& grids,
                                                       std::span<const Sample> samples) const {
  const TensorMap settings = settings_for(network_, placement_, all_float(grids));
  std::vector<ValueId> wanted;
  wanted.reserve(network_.shifts.size());
  for (const auto& [layer, id] : network_.shifts) wanted.push_back(id);
  std::vector<std::vector<Moments>> shifts(wanted.size());
  for_each_sample(samples, "Correcting biases", environment_, [&](const Sample& sample) {
    const std::vector<Tensor> results = start(sample, settings)(settings, wanted);
    for (size_t i = 0; i < results.size(); ++i) {
      const std::vector<double> values = to_doubles(results[i]);
      shifts[i].resize(values.size());
      for (size_t channel = 0; channel < values.size(); ++channel) shifts[i][channel].add(values[channel]);
    }
  });
  std::vector<std::vector<float>> corrections(placement_.layers.size());
  auto next = shifts.begin();
  for (const auto& [layer, id] : network_.shifts) corrections[layer] = shrunk_means(*next++);
  return corrections;
}

}  // namespace tenon::quantization
