#include "compiler/check/trial_sites.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/sparse_status.h"
#include "base/tensor.h"
#include "compiler/check/trial_inputs.h"

namespace tenon {

std::optional<TensorMap> trial_sites(const Graph& graph) {
  constexpr int64_t kUsualSites = 2048;
  const auto port = std::ranges::find(graph.inputs, kCoordinatesInput, &NamedValue::name);
  const auto marks = std::ranges::find_if(graph.nodes, [](const Node& node) { return node.as<MarkCells>(); });
  if (port == graph.inputs.end() || marks == graph.nodes.end()) return std::nullopt;
  const std::array<int64_t, 3>& grid = marks->as<MarkCells>()->reach.to;
  const Dim& room = graph[port->value].shape[0];
  const int64_t sites = std::clamp(std::min(kUsualSites, (element_count(grid) + 1) / 2), room.min(), room.max());

  std::array<int64_t, 3> block = {1, 1, 1};
  for (int axis = 0; element_count(block) < 2 * sites && block != grid; axis = (axis + 1) % 3)
    block[axis] = std::min(block[axis] + 1, grid[axis]);
  Tensor coordinates(DType::kI32, {sites, 4});
  const int64_t spread = std::max<int64_t>(element_count(block) / std::max<int64_t>(sites, 1), 1);
  const std::vector<int64_t> jitter =
      to_integers(random_tensor(DType::kI64, {sites}, 0, 0, static_cast<double>(spread - 1)));
  for (int64_t site = 0; site < sites; ++site) {
    int64_t cell = site * spread + jitter[site];
    for (int axis = 2; axis >= 0; cell /= block[axis--])
      coordinates.elements<int32_t>()[site * 4 + 1 + axis] = static_cast<int32_t>(cell % block[axis]);
    // What one grid has no room for goes to the next of the batch.
    coordinates.elements<int32_t>()[site * 4] = static_cast<int32_t>(cell);
  }
  return trial_inputs(graph, {{port->name, std::move(coordinates)}});
}

}  // namespace tenon
