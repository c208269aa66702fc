#include "onnx/loose_ties.h"

#include <algorithm>

#include "base/size_faults.h"
#include "onnx/agreement.h"

namespace tenon::onnx {
namespace {

int64_t count_strict_checks(const Graph& graph) {
  return std::ranges::count_if(graph.symbols, [](const Symbol& symbol) {
    return symbol.name.starts_with(kCheckPrefix) && !symbol.name.ends_with(kToBroadcast);
  });
}

/// Stretching its scores would keep it from becoming one kernel.
bool has_attention(const Graph& graph) {
  const auto softmax = std::ranges::find_if(
      graph.nodes, [](const tenon::Node& node) { return node.as<Softmax>() || node.as<Attention>(); });
  return std::any_of(softmax, graph.nodes.end(),
                     [](const tenon::Node& node) { return node.as<MatMul>() || node.as<Attention>(); });
}

}  // namespace

std::vector<SettledInput> with_loose_ties(std::vector<SettledInput> tied, const std::vector<SettledInput>& asked) {
  for (size_t input = 0; input < tied.size(); ++input) {
    for (size_t place = 0; place < tied[input].axes.size(); ++place) {
      SettledInput::Axis& axis = tied[input].axes[place];
      if (axis.range.min <= 1 && axis.step == 1) axis.name = asked[input].axes[place].name;
    }
  }
  return tied;
}

bool is_worth_loosening(const Graph& tied, const Graph& loose) {
  return !has_attention(tied) && count_strict_checks(loose) <= count_strict_checks(tied);
}

}  // namespace tenon::onnx
