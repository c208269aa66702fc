#include "compiler/check/given_probes.h"

#include <algorithm>

#include "compiler/check/trial_inputs.h"

namespace tenon {
namespace {

constexpr int64_t kEnoughRows = 32;

/// `count` rows from `first` on, starting again after the last.
Tensor rows_in_turn(const Tensor& tensor, int64_t first, int64_t count) {
  std::vector<int64_t> shape = tensor.shape();
  const int64_t rows = shape[0], row_bytes = static_cast<int64_t>(tensor.size_bytes()) / rows;
  shape[0] = count;
  Tensor result = Tensor::uninitialized(tensor.dtype(), shape);
  for (int64_t row = 0; row < count; ++row)
    std::copy_n(tensor.data() + (first + row) % rows * row_bytes, row_bytes, result.data() + row * row_bytes);
  return result;
}

struct Batches {
  std::vector<TensorMap> sets;
  int64_t rows = 1;  ///< In each.
};

Batches in_batches(const Graph& graph, const TensorMap& given) {
  const auto port = std::ranges::find_if(graph.inputs, [&](const NamedValue& input) {
    return given.contains(input.name) && given.at(input.name).rank() == graph[input.value].rank() &&
           graph[input.value].rank() > 0 && given.at(input.name).count() > 0;
  });
  if (port == graph.inputs.end()) return {{given}};
  const Dim& size = graph[port->value].shape[0];
  const int64_t rows = given.at(port->name).shape()[0], taken = std::clamp(rows, size.min(), size.max());
  if (taken == rows || taken == 0) return {{given}, rows};
  Batches batches = {.rows = taken};
  for (int64_t first = 0; first < std::min(rows, kEnoughRows); first += taken) {
    TensorMap& set = batches.sets.emplace_back(given);
    for (const auto& [name, id] : graph.inputs) {
      const auto found = set.find(name);
      if (found != set.end() && found->second.rank() > 0 && found->second.shape()[0] == rows && graph[id].rank() > 0 &&
          graph[id].shape[0] == size)
        found->second = rows_in_turn(found->second, first, taken);
    }
  }
  return batches;
}

}  // namespace

std::vector<TensorMap> fitted_probes(const Graph& imported, const CheckOptions& options) {
  std::vector<TensorMap> probes;
  int64_t rows = 0;
  for (const TensorMap& given : options.probes) {
    if (rows >= kEnoughRows) break;
    try {
      const Batches batches = in_batches(imported, given);
      for (const TensorMap& set : batches.sets) {
        TensorMap inputs = trial_inputs(imported, set);
        order_inputs(signature_of(imported), inputs);
        probes.push_back(std::move(inputs));
        rows += batches.rows;
      }
    } catch (const Error&) {
      if (!options.skips_misfits) throw;
    }
  }
  return probes;
}

}  // namespace tenon
