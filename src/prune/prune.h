#pragma once

#include <array>

#include "edit/model.h"
#include "quantize/samples.h"

namespace tenon {

/// What makes a channel worth keeping.
enum class ChannelRank : uint8_t {
  kNorm,        ///< The norm of the filters that write it, times that of the weights that read it.
  kBatchNorm,   ///< The scales of its batch norms; as kNorm where it has none.
  kActivation,  ///< How much it varies over the samples, times the norm of the weights that read it.
};
constexpr std::array<std::string_view, 3> kChannelRankNames = {"norm", "batch-norm", "activation"};

struct PruneOptions {
  /// The share of channels to remove, between 0 and 1. Without it, two of every four weights become zero.
  std::optional<double> channels;
  /// By default kActivation with samples, and kNorm without.
  std::optional<ChannelRank> rank;
  /// Channels are kept in multiples of this.
  int multiple = 8;
  /// Shell patterns for the layers that keep all their weights or output channels.
  std::vector<std::string> excluded;
  /// For a model that leaves sizes open, where there are no samples to give them.
  ImportOptions import;
};

struct PrunedLayer {
  std::string name;
  int64_t channels_before = 0, channels_after = 0;  ///< Of its output.
  std::string kept_because;                         ///< Empty if it was pruned.
};

struct ModelCost {
  int64_t parameters = 0;
  /// Multiplications and additions of convolutions and matrix products in one run, if the sizes are known.
  std::optional<int64_t> operations;
};

struct OutputError {
  /// The root mean square of the change over the standard deviation, in the part of the outputs where that is worst.
  double error = 0;
  /// For a classifier: the share of samples whose top class is unchanged.
  std::optional<double> same_top_class;
};

struct PrunedModel {
  edit::Model model;
  std::vector<PrunedLayer> layers;
  ModelCost before, after;  ///< The zeros of a 2:4 pattern do not count.
  size_t samples_fitted = 0, samples_held_out = 0;
  /// On the samples held out, or on random inputs if there are none. Empty if the model cannot be run.
  std::optional<OutputError> error;
  bool needs_fine_tuning = true;
};

/// Past this error, the model is said to need fine-tuning.
constexpr double kHarmlessPruningError = 0.1;

/// With `samples`, the weights that stay are refitted, on the CPU. Throws kUnsupported if nothing can be pruned.
PrunedModel prune_model(const SourceModel& source, const std::optional<Samples>& samples, const PruneOptions& options,
                        const BuildEnvironment& environment);

}  // namespace tenon
