#include "base/error.h"
#include "pipeline/detection/rows.h"

namespace tenon {

struct Detector::State {
  DetectorSettings settings;
  std::vector<std::string> labels;
  Pipeline pipeline;
};

Detector::Detector(const std::vector<Engine>& engines, const DetectOptions& options, PipelineOptions pipeline_options) {
  if (engines.empty()) fail(ErrorCode::kInvalidArgument, "a detector needs an engine");
  const Settings& saved = engines.front().settings();
  DetectorSettings settings = saved_detector(saved);
  settings.options = merged(options, settings.options);
  pipeline_options.decode_inputs = decode_inputs(settings);
  const auto labels = saved.find(std::string(kLabelsTopic));
  state_ = std::make_unique<State>(
      State{std::move(settings), labels == saved.end() ? std::vector<std::string>() : load_labels(labels->second),
            Pipeline(engines, std::move(pipeline_options))});
}

Detector::Detector(const Engine& engine, const DetectOptions& options, PipelineOptions pipeline_options)
    : Detector(std::vector{engine}, options, std::move(pipeline_options)) {}

Detector::Detector(Detector&&) noexcept = default;
Detector& Detector::operator=(Detector&&) noexcept = default;
Detector::~Detector() = default;

DetectionTask Detector::task() const { return state_->settings.task; }
const std::vector<std::string>& Detector::labels() const { return state_->labels; }
Pipeline& Detector::pipeline() { return state_->pipeline; }

std::vector<Detection> Detector::detect(const Frame& frame) { return detections(state_->pipeline.run(frame)); }

std::vector<Detection> Detector::detections(const FrameResult& result) const {
  return read_detections(state_->settings, result);
}

}  // namespace tenon
