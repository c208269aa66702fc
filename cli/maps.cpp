// `segment` and `depth`.
#include <algorithm>
#include <cmath>

#include "api/image_jobs.h"
#include "console.h"
#include "frames.h"
#include "interruption.h"
#include "perception/whole_image.h"
#include "pipeline/detection/picture_folder.h"
#include "pipeline/maps/map_decoder.h"
#include "pipeline/maps/map_truth.h"
#include "pipeline/maps/overlay.h"
#include "pipeline/pictures/host_pixels.h"

namespace tenon::cli {
namespace {

constexpr double kGreatestLevel = 65'535;

/// What the two commands share: the model, and the folders that they write to.
class MapRun {
 public:
  MapRun(const Arguments& arguments, MapKind kind) : arguments_(arguments) {
    check_values(arguments);
    PipelineOptions options = pipeline_options_from(arguments);
    BuildJob job = pipeline_job(arguments, ModelFile::open(*arguments.get("FILE")));
    const ImageOptions image = image_options_from(arguments);
    build_again_if_unprepared(job);
    job.request.add_stages = [image](Graphs& graphs) { add_whole_image_stage(graphs, image, notice); };
    const Executors executors = open_executors(arguments, job);
    setup_ = map_setup(*executors.front(), image, kind, arguments.get("--map").value_or(""));
    if (const std::string defaults = describe_defaults(setup_.preprocessing); !defaults.empty()) notice(defaults);
    options.decode = map_decoder(setup_.head, executors);
    options.keep_pixels = arguments.has("--draw");
    pipeline_ = make_pipeline(executors, std::move(options), setup_.preprocessing);
  }

  MapRun(const MapRun&) = delete;
  MapRun& operator=(const MapRun&) = delete;

  /// An error must not cost a camera's recording.
  ~MapRun() {
    try {
      if (drawings_) drawings_->finish(/*only_cameras=*/interrupting_signal() == 0);
    } catch (const std::exception& error) {
      report_error(error.what());
    }
  }

  const ImageSetup& setup() const { return setup_; }
  PictureFolder* maps() { return maps_ ? &*maps_ : nullptr; }
  PictureFolder* drawings() { return drawings_ ? &*drawings_ : nullptr; }

  /// Gives `use` each result whose map is sound, and returns the exit status. `kept` are more files to keep.
  int run(std::vector<std::string> kept, const std::function<void(const FrameResult&)>& use) {
    std::ranges::move(input_files(arguments_), std::back_inserter(kept));
    if (const auto path = arguments_.get("--output")) maps_.emplace(*path, kept, notice);
    if (const auto path = arguments_.get("--draw")) drawings_.emplace(*path, kept, notice);
    bool failed = false;
    const auto on_result = [&](const FrameResult& result) {
      try {
        check_map(setup_.head, result);
      } catch (const Error& error) {
        report_error(error.what());
        failed = true;
        return;
      }
      use(result);
    };
    const auto on_video_end = [&](int64_t input) {
      if (drawings_) drawings_->end_video(input);
    };
    const int status = process_inputs(arguments_, *pipeline_, {on_result, on_video_end});
    if (drawings_) drawings_->finish();
    return status == kDone && failed ? kFailed : status;
  }

 private:
  const Arguments& arguments_;
  ImageSetup setup_;
  std::optional<Pipeline> pipeline_;
  std::optional<PictureFolder> maps_, drawings_;
};

Json::Members sized_source_members(const Frame& frame) {
  Json::Members members = source_members(frame);
  members.emplace_back("width", frame.width);
  members.emplace_back("height", frame.height);
  return members;
}

void print_areas(const Frame& frame, const LevelImage& classes, std::span<const std::string> labels, bool as_json) {
  const std::vector<int64_t> counts = pixels_by_class(classes);
  std::vector<int> present;
  for (int level = 0; level < std::ssize(counts); ++level)
    if (counts[level] > 0) present.push_back(level);
  std::ranges::stable_sort(present, std::greater(), [&](int level) { return counts[level]; });
  if (as_json) {
    Json::Members members = sized_source_members(frame);
    members.emplace_back(
        "areas", Json::array(present, [&](int level) {
          return Json::object({{"class", level}, {"label", label_of(level, labels)}, {"pixels", counts[level]}});
        }));
    return print_line(Json::object(members).text());
  }
  std::string text = describe_source(frame);
  for (const int level : present) {
    text += format("\n  {:5.1f}%  {}",
                   100 * static_cast<double>(counts[level]) / static_cast<double>(classes.levels.size()),
                   labels.empty() ? format("class {}", level) : format("{} ({})", printable(labels[level]), level));
  }
  print_line(text);
}

void print_overlaps(const MapTruth& truth, std::span<const std::string> labels, bool as_json) {
  const std::vector<ClassOverlap> classes = truth.by_class();
  if (classes.empty()) fail(ErrorCode::kInvalidArgument, "--truth marks every pixel of these images as not counting");
  double mean = 0;
  ClassOverlap all;
  for (const ClassOverlap& one : classes) {
    mean += one.iou() / static_cast<double>(classes.size());
    all.in_truth += one.in_truth;
    all.in_both += one.in_both;
  }
  const double accuracy = static_cast<double>(all.in_both) / static_cast<double>(all.in_truth);
  if (as_json) {
    const auto entry = [&](const ClassOverlap& one) {
      return Json::object({{"class", one.class_index},
                           {"label", label_of(one.class_index, labels)},
                           {"pixels", one.in_truth},
                           {"iou", one.iou()}});
    };
    return print_line(Json::object({{"images", truth.images()},
                                    {"miou", mean},
                                    {"pixel_accuracy", accuracy},
                                    {"classes", Json::array(classes, entry)}})
                          .text());
  }
  std::vector<std::vector<std::string>> rows = {{"class", "      pixels", "   IoU"}};
  for (const ClassOverlap& one : classes)
    rows.push_back(
        {label_of(one.class_index, labels), format("{:12}", one.in_truth), format("{:6.2f}", 100 * one.iou())});
  print_table(rows);
  print_line(format("mIoU {:.2f}, pixel accuracy {:.2f}%, on {}", 100 * mean, 100 * accuracy,
                    number_of(truth.images(), "image")));
}

int segment(const Arguments& arguments) {
  if (arguments.has("--reduce-labels") && !arguments.has("--truth")) wrong_usage("--reduce-labels goes with --truth");
  MapRun run(arguments, MapKind::kClasses);
  const MapHead& head = run.setup().head;
  const std::vector<std::string>& labels = run.setup().labels;
  if (labels.empty()) notice("the classes have no names. Give them with --labels FILE.");
  std::optional<MapTruth> truth;
  if (const auto path = arguments.get("--truth")) truth.emplace(*path, head.classes, arguments.has("--reduce-labels"));
  const Font font = arguments.has("--draw") ? font_for(arguments, labels) : Font();
  const bool as_json = arguments.has("--json");
  const bool has_background =
      labels.empty() ? head.classes == 2 : lower_case(labels[0]).find("background") != std::string::npos;
  const int status = run.run(truth ? truth->files() : std::vector<std::string>(), [&](const FrameResult& result) {
    const std::span<const uint16_t> levels = map_in(result).elements<uint16_t>();
    const LevelImage classes = {result.frame.width, result.frame.height, {levels.begin(), levels.end()}};
    if (truth) truth->add(result.frame, classes);
    if (run.maps() != nullptr)
      run.maps()->add(result.frame, classes, head.classes > 256 || std::ranges::max(levels) > 255 ? 16 : 8);
    if (run.drawings() != nullptr) {
      Image image = image_of(result.frame);
      draw_classes(image, classes, labels, has_background, font);
      run.drawings()->add(result.frame, image);
    }
    if (as_json || !truth) print_areas(result.frame, classes, labels, as_json);
  });
  if (truth && truth->images() > 0 && status != kInterrupted) print_overlaps(*truth, labels, as_json);
  return status;
}

std::optional<double> depth_scale_from(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.get("--depth-scale");
  if (text && parse_number(*text).value_or(0) <= 0)
    wrong_usage("--depth-scale is a number above zero, such as 1000, not {}", quote(*text));
  return text ? parse_number(*text) : std::nullopt;
}

int estimate_depth(const Arguments& arguments) {
  const std::optional<double> scale = depth_scale_from(arguments);
  MapRun run(arguments, MapKind::kDepth);
  bool has_clipped = false;
  return run.run({}, [&](const FrameResult& result) {
    const Frame& frame = result.frame;
    const std::span<const float> depths = map_in(result).elements<float>();
    const auto range = std::ranges::minmax(depths);
    const double least = range.min, greatest = range.max;
    if (run.maps() != nullptr) {
      const double zero = scale ? 0 : least,
                   gain = scale.value_or(greatest > least ? kGreatestLevel / (greatest - least) : 0);
      LevelImage image = {frame.width, frame.height, std::vector<uint16_t>(depths.size())};
      std::ranges::transform(depths, image.levels.begin(), [&](float depth) {
        return static_cast<uint16_t>(std::lrint(std::clamp((depth - zero) * gain, 0.0, kGreatestLevel)));
      });
      if (scale && greatest * gain > kGreatestLevel + 0.5 && !std::exchange(has_clipped, true))
        notice(format("depths over {:g} do not fit 16 bits, and are saved as that. Lower --depth-scale.",
                      kGreatestLevel / gain));
      run.maps()->add(frame, image, 16);
    }
    if (run.drawings() != nullptr) {
      Image image = image_of(frame);
      draw_depths(image, depths);
      run.drawings()->add(frame, image);
    }
    Json::Members members = sized_source_members(frame);
    members.emplace_back("min", least);
    members.emplace_back("max", greatest);
    print_line(arguments.has("--json") ? Json::object(members).text()
                                       : format("{}: from {:g} to {:g}", describe_source(frame), least, greatest));
  });
}

Option map_option() { return {"--map", "NAME", "The output that holds the map, where the model has several"}; }

}  // namespace

Command segment_command() {
  return {"segment",
          "Give each pixel of images and video a class",
          {{file_option(),
            inputs_option(),
            json_option(),
            {"-o,--output", "FOLDER", "Save a grey PNG of the classes there for each image and frame"},
            {"--draw", "FOLDER", "Save the pictures and videos there, tinted by class"},
            font_option(),
            map_option(),
            {"--truth", "FOLDER", "Report mIoU against a PNG of classes for each image, where 255 does not count"},
            {"--reduce-labels", "", "The truth counts its classes from 1, and 0 does not count, as in ADE20K"}},
           pipeline_options(),
           image_options(),
           build_options()},
          segment};
}

Command depth_command() {
  return {"depth",
          "Estimate the depth of each pixel of images and video",
          {{file_option(),
            inputs_option(),
            json_option(),
            {"-o,--output", "FOLDER", "Save a 16-bit PNG there for each image and frame"},
            {"--depth-scale", "NUMBER",
             "The levels in a unit of depth, such as 1000 for millimetres (default: each image fills the 16 bits)"},
            {"--draw", "FOLDER", "Save the pictures and videos there, tinted by depth"},
            map_option()},
           pipeline_options(),
           image_options(),
           build_options()},
          estimate_depth};
}

}  // namespace tenon::cli
