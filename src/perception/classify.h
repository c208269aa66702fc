// Image classification: the stage before the network, and the best classes after it.
#pragma once

#include <functional>
#include <span>

#include "perception/image_stage.h"

namespace tenon {

struct ClassifierSettings {
  Preprocessing preprocessing;
  std::vector<std::string> labels;  ///< One per class, or none.
  bool softmax = true;              ///< The network gives logits, not probabilities.
};

/// Whether the network takes images and has an output with one row of scores per image.
bool is_classifier(const Signature& signature);

/// Adds the preprocessing program, its settings, the labels, and whether the scores need a softmax. Throws
/// kInvalidArgument for a network that is no classifier, and for metadata on preprocessing that cannot be used.
ClassifierSettings add_classifier_stage(Graphs& graphs, const ImageOptions& options,
                                        const std::function<void(std::string_view)>& notice);

/// The settings that the executor of `file` saved, as the options change them.
ClassifierSettings classifier_settings(const ModelFile& file, Executor& executor, const ImageOptions& options);

struct Prediction {
  int64_t index = 0;
  double score = 0;
};

/// The `count` best, best first. Empty if any is NaN or the largest is infinite.
std::vector<Prediction> top_classes(std::span<const double> scores, int64_t count, bool softmax);

/// The output that holds the scores.
struct ScoresOutput {
  std::string name;
  int64_t classes = 0;
};
ScoresOutput scores_output(const Signature& signature);

}  // namespace tenon
