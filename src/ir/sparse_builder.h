// Sparse tensors in a graph. From a lidar's points to a bird's-eye map:
//
//   SparseBuilder builder(graph);
//   const SparseNetwork backbone(read_model(path));  // onnx/sparse_network.h
//   const Voxels voxels = voxelize(builder, points, count, settings, backbone.grid(), backbone.is_zyx());  // voxels.h
//   builder.output("lidar", backbone.lower(builder, voxels.tensor).front());
//   builder.output(std::string(kSparseStatusOutput), builder.status());
#pragma once

#include <array>
#include <map>

#include "base/sparse_status.h"
#include "ir/builder.h"

namespace tenon {

struct Grid {
  std::array<int64_t, 3> sizes = {1, 1, 1};  ///< In the order of the coordinates.
  int64_t batch = 1;

  int64_t cells() const { return batch * sizes[0] * sizes[1] * sizes[2]; }
};

/// Throws kUnsupported for a grid that is empty or past the limits in sites.h.
void check_grid(const Grid& grid);

/// The active cells of a grid. ops.h has the terms.
struct Sites {
  Grid grid;
  int64_t rows = 0;  ///< What its tensors have room for: the bound, rounded up.
  int64_t typical_count = 0;
  ValueId bitmap = 0;
  ValueId ranks = 0;
  ValueId cells = 0;  ///< int32[rows]
  ValueId count = 0;  ///< int32[1]
};

struct SparseTensor {
  int level = 0;         ///< Which of the builder's sets of sites it has.
  ValueId features = 0;  ///< [rows, channels]. Any elementwise Map may stand in for them.
};

struct SparseLayer {
  enum class Kind : uint8_t {
    kSubmanifold,  ///< Keeps the sites. Its stride is 1 and its window is centred, whatever `window` says.
    kRegular,      ///< Has a site wherever its window covers one.
    kInverse,      ///< Goes back to the sites that a regular layer came from, by that layer's window.
  };

  Kind kind = Kind::kSubmanifold;
  Window window;         ///< Of three axes, padded alike on both sides.
  std::string rulebook;  ///< The name by which an inverse layer finds its regular one.
  int64_t bound = 0;     ///< The most sites of a regular layer's output.
  SparseConv op;
};

/// Layers with the same sites and window share one neighbour map. Misuse throws kInvalidArgument.
class SparseBuilder : public Builder {
 public:
  using Builder::Builder;

  /// A new level, for the cells in int32 `cells`[N], of which there should be at most `bound` different ones.
  int add_sites(ValueId cells, const Grid& grid, int64_t bound, int64_t typical_count);
  const Sites& sites(int level) const { return levels_.at(level); }
  /// The level's row for each of `cells`, or -1.
  ValueId rows_of(int level, ValueId cells);
  /// The int32 cell of each int32 row (batch, i, j, k), or -1 outside the grid.
  ValueId cells_of(ValueId coordinates, const Grid& grid);

  /// From features[V, C] at coordinates[V, 4], in any order.
  SparseTensor from_coordinates(ValueId features, ValueId coordinates, const Grid& grid);
  /// With constant weights[K, k0, k1, k2, C] and bias[K].
  SparseTensor convolve(SparseTensor x, ValueId weights, std::optional<ValueId> bias, const SparseLayer& layer);
  /// [batch, C, grid...], with zeros between the sites.
  ValueId to_dense(SparseTensor x);
  /// [N, C]: the features at each of `cells`[N], and zeros where there is no site.
  ValueId features_at(SparseTensor x, ValueId cells);
  /// int32[rows, 4], with -1 from the count on.
  ValueId coordinates_of(int level);

  /// Has the status report `fault` if the last element of the int32 `amount` is negative or above `allowed`.
  void limit(SparseFault fault, int level, ValueId amount, int64_t allowed);
  /// The output that base/sparse_status.h describes, for all that has been built. Every graph should give it.
  ValueId status();
  /// int32[levels]: the count of each.
  ValueId active_sites();

 private:
  struct NeighbourMap {
    ValueId neighbours;
    ValueId order;
  };
  struct Step {
    int from;
    int to;
    Window window;
  };
  struct Limit {
    SparseFault fault;
    int level;
    ValueId amount;
    int64_t allowed;
  };

  int add_level(ValueId cells, const GridWindow& reach, const Grid& grid, int64_t bound, int64_t typical_count);
  Step step_down(int from, const SparseLayer& layer);
  NeighbourMap map_between(int output, int input, const Window& window, bool transposed);
  ValueId fetch_rows(ValueId features, ValueId rows, Shape shape, int channel_axis);

  std::vector<Sites> levels_;
  std::map<std::string, int> lower_levels_;   ///< By the input's level, the bound and the window.
  std::map<std::string, NeighbourMap> maps_;  ///< By both levels and the window.
  std::map<std::string, Step> rulebooks_;
  std::vector<Limit> limits_;
};

}  // namespace tenon
