#include "perception/usual_stages.h"

#include "perception/classify.h"

namespace tenon {

void add_usual_stages(Graphs& graphs, const DetectorChoices& choices,
                      const std::function<void(std::string_view)>& notice) {
  if (add_stages_if_detector(graphs, choices, notice)) return;
  if (choices.image.empty() && !is_classifier(signature_of(graphs.programs.front().graph))) return;
  const std::string defaults = describe_defaults(add_classifier_stage(graphs, choices.image, notice).preprocessing);
  if (!defaults.empty()) notice(defaults);
}

}  // namespace tenon
