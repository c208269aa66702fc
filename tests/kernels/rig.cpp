#include "kernels/rig.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "compiler/grouping.h"
#include "tune/linker.h"

namespace tenon::testing {

std::string form_of(std::string variant) {
  if (const size_t at = variant.find(" stages "); at != std::string::npos)
    variant.erase(at, variant.find(' ', at + 8) - at);
  return variant;
}

void join_all(Schedule& schedule, const Target& target) {
  const size_t before = schedule.groups.size();
  std::vector<Chain> chains = possible_chains(schedule, target);
  std::vector<Launch> launches(before + chains.size(), {.expected_us = 1});
  take_quicker_chains(schedule, chains, launches);
  EXPECT_LT(schedule.groups.size(), before) << describe(schedule.groups.back()).name << " on " << target.arch;
}

void join_at_random(Schedule& schedule, const Target& target, Dice& dice) {
  std::vector<Chain> chains = possible_chains(schedule, target);
  std::vector<Launch> launches(schedule.groups.size(), {.expected_us = 1});
  for (const Chain& chain : chains)
    launches.push_back({.expected_us = static_cast<double>(std::ssize(chain.places) - dice.between(-49, 99))});
  take_quicker_chains(schedule, chains, launches);
}

Step at_sizes(const Step& step, const Sizes& sizes) {
  return with_fixed_sizes(step, [&](const Dim& dim) { return dim.evaluate(sizes); });
}

Memory starting_memory(const Graph& graph, const Schedule& schedule, const Sizes& sizes, const TensorMap& inputs) {
  Memory memory;
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.space == Address::Space::kInput) {
      const Tensor& input = inputs.at(graph.inputs[buffer.port].name);
      memory.emplace_back(input.data(), input.data() + input.size_bytes());
    } else if (buffer.space == Address::Space::kOutput) {
      const Value& output = graph[graph.outputs[buffer.port].value];
      memory.emplace_back(product(output.shape).evaluate(sizes) * size_of(output.dtype), std::byte{0xFF});
    } else {
      memory.emplace_back(buffer.bytes, std::byte{0xFF});
    }
  }
  return memory;
}

void expect_output(const Graph& graph, const std::string& name, const Tensor& actual, const Tensor& wanted) {
  ASSERT_EQ(describe(actual), describe(wanted)) << name;
  // The CPU backend also rounds the tensor that an epilogue keeps in registers. A float32 sum of a thousand inexact
  // terms, as in a softmax, is good to about the square root of that many roundings.
  const DType dtype = wanted.dtype();
  const auto rounds_weights_to_tf32 = [](const Node& node) {
    return node.as<Attention>() && node.as<Attention>()->multiply == Multiply::kTf32;
  };
  const double unit = dtype == DType::kF16 || std::ranges::any_of(graph.nodes, rounds_weights_to_tf32) ? 0x1p-10
                      : dtype == DType::kBF16                                                          ? 0x1p-7
                      : dtype == DType::kF32                                                           ? 0x1p-18
                                                                                                       : 0x1p-47;
  const std::vector<double> a = to_doubles(actual), b = to_doubles(wanted);
  double largest = 0;
  for (const double value : b) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double tolerance = is_float(dtype) ? unit * largest : 0;
  for (size_t j = 0; j < a.size(); ++j)
    if (a[j] != b[j] && !(std::abs(a[j] - b[j]) <= tolerance) && !(std::isnan(a[j]) && std::isnan(b[j]))) {
      ADD_FAILURE() << name << " " << describe(wanted) << " at " << j << ": " << a[j] << ", not " << b[j];
      break;
    }
}

void expect_outputs(const Graph& graph, const Schedule& schedule, const Memory& memory, const TensorMap& expected) {
  for (size_t i = 0; i < memory.size(); ++i) {
    if (schedule.buffers[i].space != Address::Space::kOutput) continue;
    const std::string& name = graph.outputs[schedule.buffers[i].port].name;
    const Tensor& wanted = expected.at(name);
    Tensor actual(wanted.dtype(), wanted.shape());
    ASSERT_EQ(actual.size_bytes(), memory[i].size()) << name;
    std::ranges::copy(memory[i], actual.data());
    expect_output(graph, name, actual, wanted);
  }
}

}  // namespace tenon::testing
