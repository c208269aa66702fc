#include "perception/usual_stages.h"

#include "perception/classify.h"
#include "perception/whole_image.h"

namespace tenon {

void add_usual_stages(Graphs& graphs, const DetectorChoices& choices,
                      const std::function<void(std::string_view)>& notice) {
  if (add_stages_if_detector(graphs, choices, notice)) return;
  const Signature signature = signature_of(graphs.programs.front().graph);
  const bool had_stage = graphs.settings.contains(std::string(kProbabilitiesTopic));
  if (had_stage || (!choices.image.empty() && gives_map(signature) && !is_classifier(signature))) {
    add_whole_image_stage(graphs, choices.image, notice);
  } else if (!choices.image.empty() || is_classifier(signature)) {
    add_classifier_stage(graphs, choices.image, notice);
  } else {
    return;
  }
  const std::string defaults =
      describe_defaults(load_preprocessing(graphs.settings.at(std::string(kPreprocessingTopic))));
  if (!defaults.empty()) notice(defaults);
}

}  // namespace tenon
