#include "quantize/analysis.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "cpu/folding.h"

namespace tenon::quantization {
namespace {

/// Means over a tensor's positions settle quickly.
constexpr size_t kMostCorrectionSamples = 64;

size_t default_sample_count(const Graph& graph, size_t layers, const BuildEnvironment& environment) {
  // About half a minute of one core.
  constexpr double kMostMultiplications = 1e12;
  constexpr double kLeast = 4, kMost = 64, kOnGpu = 16;
  double multiplications = 1;
  for (const Node& node : graph.nodes) multiplications += cpu::multiplications_of(graph, node);
  // A layer's trial computes what follows it: on average, half the network.
  const double affordable = kMostMultiplications / (multiplications * static_cast<double>(layers) / 2);
  return static_cast<size_t>(std::clamp(affordable, environment.device ? kOnGpu : kLeast, kMost));
}

class Analyst {
 public:
  Analyst(const Network& network, const Placement& placement, const Histograms& histograms, const SampleSplit& samples,
          const QuantizeOptions& options, const BuildEnvironment& environment)
      : network_(network),
        placement_(placement),
        histograms_(histograms),
        samples_(samples),
        options_(options),
        environment_(environment) {
    for (int layer = 0; layer < std::ssize(placement.layers); ++layer)
      if (!placement.layers[layer].is_float()) layers_.push_back(layer);
    probes_ = spread_of(samples.fitted, options.analysis_samples
                                            ? *options.analysis_samples
                                            : default_sample_count(network.graph, layers_.size(), environment));
    result_ = {{std::vector<bool>(placement.layers.size()), std::vector<Grid>(placement.sites.size()),
                std::vector<std::vector<float>>(placement.layers.size())},
               std::vector<RangeMethod>(placement.sites.size()),
               std::vector<std::optional<double>>(placement.layers.size())};
  }

  Analysis run(bool classifies) && {
    for (const Group& group : placement_.groups) adopt(first_candidate(group, placement_, histograms_, options_));
    simulate_grids();
    correct_biases();
    result_.error = held_out_error(with_only(layers_));
    if (options_.analysis) {
      result_.samples = probes_.size();
      measure(layers_, "Measuring each layer's error");
      try_other_ranges();
      std::ranges::stable_sort(layers_, {}, [&](int layer) { return squared_error(layer); });
    }
    result_.choice = with_only(layers_);
    result_.max_error = options_.max_error                ? *options_.max_error
                        : options_.analysis && classifies ? budget_for_margins()
                                                          : kUsualMaxError;
    if (options_.analysis && result_.error > result_.max_error) meet_budget();
    return std::move(result_);
  }

 private:
  double squared_error(int layer) const { return std::pow(result_.errors[layer].value(), 2); }
  double squared_error(std::span<const int> layers) const {
    return std::accumulate(layers.begin(), layers.end(), 0.0,
                           [&](double sum, int layer) { return sum + squared_error(layer); });
  }

  Choice with_only(std::span<const int> layers) const {
    Choice choice = result_.choice;
    choice.quantized.assign(choice.quantized.size(), false);
    for (const int layer : layers) choice.quantized[layer] = true;
    return choice;
  }

  void adopt(const Candidate& candidate) {
    for (const auto& [site, grid] : candidate.grids)
      result_.choice.grids[site] = grid, result_.methods[site] = candidate.method;
  }

  /// The weights of tied layers follow from the grids.
  void simulate_grids() {
    TiedScales tied = tied_scales(placement_, result_.choice.grids);
    if (simulator_ && tied == tied_) return;
    tied_ = std::move(tied);
    simulator_.reset();
    simulator_ = std::make_unique<Simulator>(network_, placement_, weight_rule(options_), environment_, tied_);
  }

  void correct_biases() {
    if (!options_.bias_correction) return;
    result_.choice.corrections =
        simulator_->corrections(result_.choice.grids, spread_of(samples_.fitted, kMostCorrectionSamples));
  }

  void measure(const std::vector<int>& layers, std::string_view title) {
    std::vector<Choice> trials;
    trials.reserve(layers.size());
    for (const int layer : layers) trials.push_back(with_only({&layer, 1}));
    const std::vector<double> errors = simulator_->errors(trials, probes_, title);
    for (size_t i = 0; i < layers.size(); ++i) result_.errors[layers[i]] = errors[i];
  }

  /// Those whose layers hurt more than the average group's, the worst first.
  std::vector<const Group*> worst_groups() const {
    constexpr size_t kLeastGroups = 8, kShare = 4;
    const double average = squared_error(layers_) / static_cast<double>(placement_.groups.size());
    std::vector<const Group*> groups;
    for (const Group& group : placement_.groups)
      if (squared_error(group.layers) >= average) groups.push_back(&group);
    std::ranges::stable_sort(groups, std::greater(), [&](const Group* group) { return squared_error(group->layers); });
    groups.resize(std::min(groups.size(), std::max(kLeastGroups, placement_.groups.size() / kShare)));
    return groups;
  }

  /// Gives the layers whose grids changed.
  std::vector<int> refine() {
    std::vector<std::pair<const Group*, std::vector<Candidate>>> contests;
    std::vector<Choice> trials;
    for (const Group* group : worst_groups()) {
      std::vector<Candidate> candidates = all_candidates(*group, placement_, histograms_, options_);
      if (candidates.size() < 2) continue;
      for (const Candidate& candidate : candidates) {
        Choice& trial = trials.emplace_back(with_only(group->layers));
        for (const auto& [site, grid] : candidate.grids) trial.grids[site] = grid;
        // The corrections were made for the first candidate, and would favour it.
        for (std::vector<float>& correction : trial.corrections) correction.clear();
      }
      contests.emplace_back(group, std::move(candidates));
    }
    const std::vector<double> errors = simulator_->errors(trials, probes_, "Trying other ranges");
    std::set<int> changed;
    const double* next = errors.data();
    for (const auto& [group, candidates] : contests) {
      size_t best = 0;
      for (size_t i = 1; i < candidates.size(); ++i)
        if (next[i] * next[i] * candidates[i].handicap < next[best] * next[best] * candidates[best].handicap) best = i;
      next += candidates.size();
      if (best == 0) continue;
      adopt(candidates[best]);
      changed.insert(group->layers.begin(), group->layers.end());
    }
    return {changed.begin(), changed.end()};
  }

  /// What wins on a few samples, one group at a time, may lose as a whole. Then the first ranges stay.
  void try_other_ranges() {
    const Analysis first = result_;
    const std::vector<int> changed = refine();
    if (changed.empty()) return;
    simulate_grids();
    correct_biases();
    result_.error = held_out_error(with_only(layers_));
    if (result_.error > first.error) {
      result_ = first;
      simulate_grids();
    } else {
      measure(changed, "Measuring the new ranges");
    }
  }

  double held_out_error(const Choice& choice) const {
    return simulator_->errors({choice}, samples_.held_out, "Measuring the error").front();
  }

  /// The top class changes where the errors in two scores outweigh the lead of the best. If a fifth of the samples lead
  /// by less than m, and the leads below that are spread evenly, an error of m / 8 changes two or three samples in a
  /// hundred.
  double budget_for_margins() const {
    constexpr size_t kLeastSamples = 10, kMostSamples = 128;
    // A network that is mostly sure is the more sensitive where it is in doubt: in a ResNet-50 whose leads would allow
    // 0.3, the small leads moved by four times the error.
    constexpr double kLeast = 0.05, kMost = 0.14;
    std::vector<double> leads = simulator_->leads(spread_of(samples_.fitted, kMostSamples));
    if (leads.size() < kLeastSamples) return kUsualMaxError;
    std::ranges::sort(leads);
    return std::round(100 * std::clamp(leads[leads.size() / 5] / 8, kLeast, kMost)) / 100;
  }

  /// Finds how many of the layers, from the most harmless on, fit the budget. Squared errors roughly add up, which
  /// gives a good guess between a count that is known to fit and one that is known not to.
  void meet_budget() {
    struct Point {
      size_t count;
      double error;
    };
    Point fits{0, 0}, fails{layers_.size(), result_.error};
    const auto predicted = [&](size_t count) { return squared_error(std::span(layers_).first(count)); };
    const auto squared = [](double error) { return error * error; };
    for (int step = 0; fails.count - fits.count > 1; ++step) {
      const double share =
          (squared(result_.max_error) - squared(fits.error)) / (squared(fails.error) - squared(fits.error));
      const double target = std::lerp(predicted(fits.count), predicted(fails.count), share);
      size_t count = fits.count + 1;
      while (count + 1 < fails.count && predicted(count + 1) <= target) ++count;
      // Where the guesses creep, halving ends the search.
      constexpr int kMostGuesses = 4;
      if (step >= kMostGuesses) count = std::midpoint(fits.count, fails.count);
      const double error = held_out_error(with_only(std::span(layers_).first(count)));
      (error <= result_.max_error ? fits : fails) = {count, error};
    }
    result_.choice = with_only(std::span(layers_).first(fits.count));
    result_.error = fits.count == 0 ? fails.error : fits.error;
  }

  const Network& network_;
  const Placement& placement_;
  const Histograms& histograms_;
  const SampleSplit& samples_;
  const QuantizeOptions& options_;
  const BuildEnvironment& environment_;
  TiedScales tied_;
  std::unique_ptr<Simulator> simulator_;
  std::vector<int> layers_;  ///< Those that can be quantised.
  std::vector<Sample> probes_;
  Analysis result_;
};

}  // namespace

WeightRule weight_rule(const QuantizeOptions& options) {
  return {options.precision == Precision::kFp8 ? DType::kF8E4M3 : DType::kI8, options.per_channel};
}

Analysis analyze(const Network& network, const Placement& placement, const Histograms& histograms,
                 const SampleSplit& samples, bool classifies, const QuantizeOptions& options,
                 const BuildEnvironment& environment) {
  return Analyst(network, placement, histograms, samples, options, environment).run(classifies);
}

}  // namespace tenon::quantization
