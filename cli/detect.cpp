#include <algorithm>

#include "console.h"
#include "detect_options.h"
#include "detect_report.h"
#include "frames.h"
#include "interruption.h"
#include "pipeline/detection/crop_queue.h"
#include "pipeline/detection/drawing.h"
#include "pipeline/detection/picture_folder.h"
#include "pipeline/detection/rows.h"
#include "pipeline/output_paths.h"
#include "pipeline/pictures/host_pixels.h"
#include "pipeline/tracking/source_trackers.h"

namespace tenon::cli {
namespace {

/// The confidence at which detectors' mAP is published.
constexpr float kTruthConfidence = 0.001F;

/// Where the detections go.
class Outputs {
 public:
  Outputs(const Arguments& arguments, const DetectorSetup& setup, const SecondModel* second)
      : setup_(setup), second_(second), as_json_(arguments.has("--json")) {
    if (const auto path = arguments.get("--truth"))
      truth_.emplace(*path, setup.settings.classes, setup.labels, setup.settings.task);
    if (const auto path = arguments.get("--coco"))
      coco_.emplace(*path, setup.labels, truth_ && truth_->coco() ? &*truth_->coco() : nullptr,
                    quietly_listed(arguments));
    if (const auto path = arguments.get("--draw")) {
      font_ = font_for(arguments, setup.labels);
      pictures_.emplace(*path, input_files(arguments), notice);
    }
  }

  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;

  /// An error, such as that of a terminal that has closed, must not cost a camera's recording.
  ~Outputs() {
    try {
      if (pictures_) pictures_->finish(/*only_cameras=*/interrupting_signal() == 0);
    } catch (const std::exception& error) {
      report_error(error.what());
    }
  }

  /// Throws, with nothing put out, if the second model's scores are not finite.
  std::vector<CropReport> reports_on(const Findings& findings) const {
    std::vector<CropReport> reports;
    reports.reserve(findings.crops.size());
    for (size_t i = 0; i < findings.crops.size(); ++i)
      reports.push_back(
          second_->report(findings.frame, findings.detections[i], findings.crops[i], pictures_ ? &font_ : nullptr));
    return reports;
  }

  void add(const Frame& frame, std::span<const Detection> detections, std::span<const CropReport> crops) {
    if (truth_) {
      const std::optional<std::vector<TrueObject>> objects = truth_->objects_in(frame);
      meter_.add(detections, objects.value_or(std::vector<TrueObject>()));
      if (objects) truth_->compare(detections, *objects);
      ++images_;
      unlabelled_ += objects ? 0 : 1;
    }
    if (coco_) coco_->add(frame, detections);
    if (pictures_) {
      Image image = image_of(frame);
      std::vector<std::string> captions(crops.size());
      std::ranges::transform(crops, captions.begin(), &CropReport::caption);
      draw_detections(image, detections, setup_.labels, font_, captions);
      pictures_->add(frame, image);
    }
    if (as_json_ || !truth_) print_detections(frame, detections, crops, setup_.labels, as_json_);
  }

  void end_video(int64_t input) {
    if (pictures_) pictures_->end_video(input);
  }

  /// After an interruption the videos are kept as far as they go, but no figure or file passes for the whole.
  void finish(bool interrupted) {
    if (pictures_) pictures_->finish();
    if (interrupted) return;
    if (coco_) coco_->finish();
    if (!truth_ || images_ == 0) return;
    std::vector<ClassPrecision> classes = meter_.by_class();
    if (const std::vector<int> wanted = setup_.settings.options.classes.value_or(std::vector<int>()); !wanted.empty())
      std::erase_if(classes,
                    [&](const ClassPrecision& one) { return std::ranges::count(wanted, one.class_index) == 0; });
    if (classes.empty()) {
      fail(ErrorCode::kInvalidArgument,
           "--truth has no object to find in these images. Give the COCO JSON file, or the folder with a NAME.txt for "
           "each NAME.jpg.");
    }
    truth_->check_fit();
    if (unlabelled_ > 0)
      notice(format("{} of {} images have no label file, and count as showing nothing", unlabelled_, images_));
    print_precision(classes, images_, setup_.labels, as_json_);
  }

 private:
  const DetectorSetup& setup_;
  const SecondModel* second_;
  bool as_json_;
  std::optional<Truth> truth_;
  PrecisionMeter meter_;
  int64_t images_ = 0;
  int64_t unlabelled_ = 0;
  std::optional<CocoResults> coco_;
  Font font_;
  std::optional<PictureFolder> pictures_;
};

void check_detect_outputs(const Arguments& arguments, const ModelFile& file) {
  if (const auto path = arguments.get("--coco")) {
    std::vector<std::string> others = input_files(arguments);
    for (const char* option : {"INPUTS", "--truth"})
      std::ranges::copy(arguments.all(option), std::back_inserter(others));
    check_not_an_input(*path, arguments, file, others);
  }
}

/// Tracks what the pipeline finds, runs the second model on it, and puts it out. Gives the exit status.
int run_detector(const Arguments& arguments, Pipeline& pipeline, const DetectorSetup& setup, SecondModel* second) {
  Outputs outputs(arguments, setup, second);
  bool failed = false;
  // A frame whose numbers are not finite is reported, and the others go on.
  const auto succeeds = [&](const auto& step) {
    try {
      step();
      return true;
    } catch (const Error& error) {
      report_error(error.what());
      failed = true;
      return false;
    }
  };
  CropQueue queue(second != nullptr ? &second->pipeline() : nullptr, [&](const Findings& findings) {
    std::vector<CropReport> crops;
    if (succeeds([&] { crops = outputs.reports_on(findings); }))
      outputs.add(findings.frame, findings.detections, crops);
  });
  SourceTrackers trackers(setup.settings.confidence(), read_options_from(arguments).every);
  const bool tracks = arguments.has("--track");
  FrameHandlers handlers = {.keep_frames = second != nullptr};
  handlers.on_result = [&](FrameResult& result) {
    std::vector<Detection> detections;
    if (!succeeds([&] { detections = read_detections(setup.settings, result); })) return;
    if (tracks) trackers.update(result.frame, detections);
    queue.add(std::move(result.frame), std::move(detections));
  };
  handlers.on_video_end = [&](int64_t input) {
    trackers.end_video(input);
    queue.after_these([&outputs, input] { outputs.end_video(input); });
  };
  if (second != nullptr) handlers.on_pause = [&](bool is_last) { is_last ? queue.finish() : queue.poll(); };
  const int status = process_inputs(arguments, pipeline, handlers);
  outputs.finish(status == kInterrupted);
  return status == kDone && failed ? kFailed : status;
}

int detect(const Arguments& arguments) {
  DetectorChoices choices = detector_choices(arguments);
  PipelineOptions options = pipeline_options_from(arguments);
  check_values(arguments);
  SecondModel::check_values(arguments);
  const ModelFile given = ModelFile::open(*arguments.get("FILE"));
  check_detect_outputs(arguments, given);
  BuildJob job = pipeline_job(arguments, given);
  choices.image = image_options_from(arguments);
  if (arguments.has("--truth") && !choices.options.confidence) choices.options.confidence = kTruthConfidence;

  std::optional<DetectorSetup> setup;
  job.request.add_stages = [&](Graphs& graphs) { setup = add_detector_stages(graphs, choices, notice); };
  Executors executors = open_executors(arguments, job);
  if (!setup) setup = detector_setup(*executors.front(), choices);
  if (setup->labels.empty()) notice("the classes have no names. Give them with --labels FILE.");
  if (!setup->settings.suppresses() && (choices.options.iou || choices.options.agnostic))
    notice("this model's boxes are final, so --iou and --nms have no effect");

  std::optional<SecondModel> second;
  if (arguments.has("--then")) second.emplace(arguments);
  if (second && arguments.has("--coco")) check_not_among(*arguments.get("--coco"), second->files());
  options.decode_inputs =
      decode_inputs(arguments.has("--track") ? with_weak_detections(setup->settings) : setup->settings);
  options.keep_pixels = arguments.has("--draw");
  Pipeline pipeline = make_pipeline(std::move(executors), std::move(options), setup->preprocessing);
  return run_detector(arguments, pipeline, *setup, second ? &*second : nullptr);
}

}  // namespace

Command detect_command() {
  return {
      "detect",
      "Find objects in images and video",
      {{file_option(),
        inputs_option(),
        json_option(),
        {"--draw", "FOLDER", "Save the pictures and videos there, with what was found drawn on them"},
        font_option(),
        {"--track", "", "Give each detection a number that follows its object from frame to frame"},
        {"--coco", "FILE", "Save the detections as a COCO results file"},
        {"--truth", "PATH", "Report mAP against a COCO JSON file or a folder of YOLO labels; --conf is then 0.001"}},
       detector_options(),
       second_model_options(),
       pipeline_options(),
       image_options(),
       build_options()},
      detect};
}

}  // namespace tenon::cli
