// What the whole compiler shares about the primitives of sparse tensors.
#pragma once

#include "ir/graph.h"
#include "ir/site_math.h"

namespace tenon {

constexpr int64_t kMostCells = INT32_MAX;  ///< Of a whole batch of grids.
constexpr int64_t kLongestGridAxis = int64_t{1} << 20;
constexpr int64_t kMostTaps = 343;
constexpr int64_t kLongestWindowStep = 512;  ///< A stride, a dilation or a padding.
constexpr int64_t kMostSites = int64_t{1} << 24;

/// The places of a SparseConv's inputs.
enum SparseInput : uint8_t {
  kSparseFeatures,
  kSparseWeights,
  kSparseBias,
  kSparseNeighbours,
  kSparseOrder,
  kSparseCount,
  kSparseScale
};

template <class T>
concept SparsePrimitive =
    std::is_same_v<T, MarkCells> || std::is_same_v<T, ListCells> || std::is_same_v<T, FindNeighbours> ||
    std::is_same_v<T, GroupPositions> || std::is_same_v<T, SparseConv> || std::is_same_v<T, SumRuns>;

bool is_sparse_primitive(const Op& op);
/// The count from which the node leaves its rows unspecified, if it does.
std::optional<ValueId> row_count_of(const Node& node);

/// Whether the window is within the limits above.
bool is_supported(const Window& window);
int taps_of(const Window& window);
sites::Reach reach_of(const GridWindow& reach);

/// For `check_node`: the first rule that the node breaks, or nothing.
std::string_view unmet_need(const MarkCells& op, const Graph& graph, const Node& node);
std::string_view unmet_need(const ListCells& op, const Graph& graph, const Node& node);
std::string_view unmet_need(const FindNeighbours& op, const Graph& graph, const Node& node);
std::string_view unmet_need(const GroupPositions& op, const Graph& graph, const Node& node);
std::string_view unmet_need(const SparseConv& op, const Graph& graph, const Node& node);
std::string_view unmet_need(const SumRuns& op, const Graph& graph, const Node& node);

}  // namespace tenon
