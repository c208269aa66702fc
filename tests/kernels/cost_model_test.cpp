#include "kernels/gpus/cost_model.h"

#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <map>

#include "io/text.h"

namespace tenon::testing {
namespace {

struct TimedLayer {
  std::string model;
  double uses = 0;
  Target target;
  double least_us = INFINITY;
  double least_estimate = INFINITY;
  double chosen_us = 0;
};

/// As tune/record.h describes them.
std::vector<TimedLayer> recorded_layers() {
  std::vector<TimedLayer> layers;
  std::string model;
  std::ifstream file("tests/kernels/timings.tsv");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    const std::vector<std::string_view> fields = split(line, "\t");
    const auto number = [&](size_t i) { return std::stod(std::string(fields.at(i))); };
    if (fields[0] == "case") {
      model = fields[1];
    } else if (fields[0] == "layer") {
      layers.push_back({model, number(2), {.multiprocessors = static_cast<int>(number(3)), .bytes_per_us = number(4)}});
    } else {
      TimedLayer& layer = layers.back();
      double estimate = number(3);
      if (fields.size() > 4) {
        const TileWork work = {
            number(4), static_cast<int>(number(5)), number(6), number(7), number(8), number(9), number(10) != 0,
            number(11)};
        estimate = fitted_us(fields[0], split(fields[1], " ")[0], {work, number(12)}, layer.target);
      }
      layer.least_us = std::min(layer.least_us, number(2));
      if (estimate < layer.least_estimate) layer.least_estimate = estimate, layer.chosen_us = number(2);
    }
  }
  return layers;
}

TEST(CostModel, ChoosesNearlyAsWellAsTheTunerDid) {
  std::map<std::string, std::pair<double, double>> totals;
  for (const TimedLayer& layer : recorded_layers()) {
    totals[layer.model].first += layer.uses * layer.chosen_us;
    totals[layer.model].second += layer.uses * layer.least_us;
  }
  ASSERT_GE(totals.size(), 9U);
  for (const auto& [model, total] : totals) {
    EXPECT_LE(total.first / total.second, 1.12) << model;
    RecordProperty(model, std::to_string(total.first / total.second));
  }
}

}  // namespace
}  // namespace tenon::testing
