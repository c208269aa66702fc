// The stage before a network that is neither a classifier nor a detector, such as one that gives a map.
#pragma once

#include "perception/image_stage.h"
#include "pipeline/maps/map_head.h"

namespace tenon {

/// Has the whole image resized to the network's size, whatever its proportions, unless the fit is kLetterbox.
void choose_whole_image(ImageChoices& choices);

/// Whether the network takes images and has an output with a value for each part of them.
bool gives_map(const Signature& signature);

/// Adds the preprocessing program, its settings, the labels, and which outputs are probabilities. Throws kUnsupported
/// for a network that takes no images.
void add_whole_image_stage(Graphs& graphs, const ImageOptions& options,
                           const std::function<void(std::string_view)>& notice);

struct ImageSetup {
  Preprocessing preprocessing;
  std::vector<std::string> labels;  ///< One per class, or none.
  MapHead head;                     ///< Only from `map_setup`.
};

/// What the executor of any image model saved, as the options change it.
ImageSetup image_setup(const Executor& executor, const ImageOptions& options);
/// The same for one that gives a map. `output` may be empty.
ImageSetup map_setup(const Executor& executor, const ImageOptions& options, MapKind kind, const std::string& output);

}  // namespace tenon
