// Which of a network's outputs has a value for each pixel, and how.
#pragma once

#include "base/signature.h"
#include "pipeline/preprocessing.h"
#include "runtime/executor.h"

namespace tenon {

/// The topic of an engine's settings that lists, as labels are, the outputs that its graph keeps from 0 to 1.
constexpr std::string_view kProbabilitiesTopic = "probabilities";

enum class MapKind : uint8_t { kClasses, kDepth };

struct MapHead {
  MapKind kind = MapKind::kClasses;
  std::string output;
  bool channels_last = false;
  int channels = 1;
  int classes = 0;  ///< Zero for a depth, and for given classes that have no names.
  float limit = 0;  ///< What a single score must exceed for the class 1.
  ImageSize input;  ///< The network's.
};

/// What the user or the engine says of it.
struct MapChoices {
  MapKind kind = MapKind::kClasses;
  std::string output;  ///< Empty to have it found.
  int named_classes = 0;
  std::optional<bool> gives_logits;
};

/// Whether it is [batch, channels, rows, columns], with the channels last or left out, in the input's proportions.
bool is_map(const Port& output, const Port& input, bool channels_last);

/// Nothing is guessed: where several outputs could be meant, it throws kUnsupported with their names.
MapHead recognize_map(const Executor& executor, bool channels_last, ImageSize input, const MapChoices& choices);

}  // namespace tenon
