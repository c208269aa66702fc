// Object detection: the programs around a detector's network.
#pragma once

#include "perception/detection/head.h"
#include "perception/image_stage.h"

namespace tenon {

/// What the user asked for. It comes before what an engine saved, and that before the metadata.
struct DetectorChoices {
  ImageOptions image;
  HeadChoices head;
  DetectOptions options;
  /// Names or numbers, in place of `options.classes`.
  std::vector<std::string> classes;

  /// Whether anything was chosen that only a detector has.
  bool says_detector() const { return head != HeadChoices() || options != DetectOptions() || !classes.empty(); }
};

struct DetectorSetup {
  Preprocessing preprocessing;
  std::vector<std::string> labels;  ///< One per class, or none.
  DetectorSettings settings;
};

/// Adds the programs "preprocess" and "decode", and their settings. Throws kUnsupported, naming the outputs, for a
/// network whose layout is not known.
DetectorSetup add_detector_stages(Graphs& graphs, const DetectorChoices& choices,
                                  const std::function<void(std::string_view)>& notice);

/// The same if the network is a detector, or said to be one. Otherwise it changes nothing and gives false.
bool add_stages_if_detector(Graphs& graphs, const DetectorChoices& choices,
                            const std::function<void(std::string_view)>& notice);

/// What the executor saved, as the choices change it.
DetectorSetup detector_setup(const Executor& executor, const DetectorChoices& choices);

}  // namespace tenon
