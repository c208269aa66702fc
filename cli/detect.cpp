#include <algorithm>
#include <cstring>

#include "console.h"
#include "detect_options.h"
#include "detect_report.h"
#include "frames.h"
#include "interruption.h"
#include "media/inputs.h"
#include "pipeline/detection/drawing.h"
#include "pipeline/detection/picture_folder.h"
#include "pipeline/detection/rows.h"

namespace tenon::cli {
namespace {

/// The confidence at which detectors' mAP is published.
constexpr float kTruthConfidence = 0.001F;

/// Faults are reported when the inputs are run.
std::vector<InputFile> quietly_listed(const Arguments& arguments) {
  return list_inputs(arguments.all("INPUTS"), [](const Error&) {});
}

std::vector<std::string> input_files(const Arguments& arguments) {
  std::vector<std::string> paths;
  for (InputFile& input : quietly_listed(arguments)) paths.push_back(std::move(input.path));
  return paths;
}

Font font_for(const Arguments& arguments, std::span<const std::string> labels) {
  Font font = arguments.has("--font") ? Font(*arguments.get("--font")) : Font();
  const auto lacking = std::ranges::find_if(labels, [&](const std::string& label) { return !font.has_all_of(label); });
  if (lacking != labels.end()) {
    notice(
        format("the font lacks letters of names such as {}, which are drawn as numbers. Give another with --font FILE.",
               quote(*lacking)));
  }
  return font;
}

Image image_of(const Frame& frame) {
  const size_t row_bytes = size_t{3} * frame.width, pitch = frame.pitch_bytes > 0 ? frame.pitch_bytes : row_bytes;
  TENON_ASSERT(frame.format == PixelFormat::kRgb && frame.pixels != nullptr);
  Image image = {frame.width, frame.height, std::vector<uint8_t>(row_bytes * frame.height)};
  for (int y = 0; y < frame.height; ++y) std::memcpy(&image.pixels[y * row_bytes], frame.pixels + y * pitch, row_bytes);
  return image;
}

/// Where the detections go.
class Outputs {
 public:
  Outputs(const Arguments& arguments, const DetectorSetup& setup) : setup_(setup), as_json_(arguments.has("--json")) {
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

  void add(const Frame& frame, std::span<const Detection> detections) {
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
      draw_detections(image, detections, setup_.labels, font_);
      pictures_->add(frame, image);
    }
    if (as_json_ || !truth_) print_detections(frame, detections, setup_.labels, as_json_);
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

int detect(const Arguments& arguments) {
  DetectorChoices choices = detector_choices(arguments);
  PipelineOptions options = pipeline_options_from(arguments);
  check_values(arguments);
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

  options.decode_inputs = decode_inputs(setup->settings);
  options.keep_pixels = arguments.has("--draw");
  Pipeline pipeline = make_pipeline(std::move(executors), std::move(options), setup->preprocessing);

  Outputs outputs(arguments, *setup);
  bool failed = false;
  const int status = process_inputs(arguments, pipeline, [&](FrameResult& result) {
    std::vector<Detection> detections;
    try {
      detections = read_detections(setup->settings, result);
    } catch (const Error& error) {
      report_error(error.what());
      failed = true;
      return;
    }
    outputs.add(result.frame, detections);
  });
  outputs.finish(status == kInterrupted);
  return status == kDone && failed ? kFailed : status;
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
        {"--font", "FILE", "A .ttf, .otf or .ttc for the drawn names, as for Chinese (default: DejaVu Sans)"},
        {"--coco", "FILE", "Save the detections as a COCO results file"},
        {"--truth", "PATH", "Report mAP against a COCO JSON file or a folder of YOLO labels; --conf is then 0.001"}},
       detector_options(),
       pipeline_options(),
       image_options(),
       build_options()},
      detect};
}

}  // namespace tenon::cli
