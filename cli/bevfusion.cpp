#include "api/bevfusion.h"

#include <algorithm>
#include <filesystem>

#include "bevfusion_report.h"
#include "console.h"
#include "io/tensor_file.h"
#include "options.h"
#include "pipeline/bev/frame_folder.h"
#include "pipeline/bev/picture.h"
#include "pipeline/detection/picture_folder.h"
#include "pipeline/output_paths.h"
#include "tenon/bev_files.h"
#include "values.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kMostTimedFrames = 100'000;

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// Whether the message quotes the folder, or a file in it.
bool names_folder(std::string_view message, const std::string& folder) {
  std::string inside = quote((fs::path(folder) / "").string());
  inside.pop_back();
  return message.find(quote(folder)) != std::string_view::npos || message.find(inside) != std::string_view::npos;
}

void check_usage(const Arguments& arguments) {
  check_values(arguments);
  const size_t frames = arguments.all("FRAMES").size();
  if (frames == 0 && !arguments.has("--output"))
    wrong_usage("give frame folders, or -o ENGINE to build and run nothing");
  if (frames != 1 && arguments.has("--points")) wrong_usage("--points goes with exactly one frame folder");
  for (const char* option : {"--conf", "--point-layout", "--draw", "--submission", "--time"}) {
    if (frames == 0 && arguments.has(option)) wrong_usage("{} needs frame folders", option);
  }
  for (const auto& [option, needed] :
       {std::pair("--arch", "--output"), {"--iterations", "--time"}, {"--layers", "--time"}}) {
    if (arguments.has(option) && !arguments.has(needed)) wrong_usage("{} needs {}", option, needed);
  }
  check_outputs_differ(arguments, {"--output", "--submission"});
  const std::string model = *arguments.get("MODEL");
  std::error_code ignored;
  if (!fs::is_regular_file(model, ignored)) return;
  for (const char* option :
       {"--output", "--settings", "--precision", "--stage-precision", "--layer-precision", "--kernels"}) {
    if (arguments.has(option)) wrong_usage("{} needs the folder of ONNX files, and {} is a file", option, quote(model));
  }
}

/// Every file that the command might read.
std::vector<std::string> bev_input_files(const Arguments& arguments) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const char* option : {"MODEL", "FRAMES", "--settings", "--points"}) {
    for (const std::string& path : arguments.all(option)) {
      if (!is_folder(path)) paths.push_back(path);
      for (fs::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
        const fs::path& file = entry->path();
        const bool is_model = file.extension() == ".onnx" || file.filename() == "bevfusion.json";
        if (is_model || std::string_view(option) != "MODEL") paths.push_back(file);
      }
    }
  }
  return paths;
}

/// Empty if there are no frames to run.
std::optional<BevFusion> prepared_network(const Arguments& arguments, const BevProbe& probe) {
  const BevBuildOptions build = {.settings_file = arguments.get("--settings").value_or(""),
                                 .stage_precisions = named_values(arguments, "--stage-precision", "head=fp32", true),
                                 .keep_stages = arguments.has("--save-stages")};
  const std::string model = *arguments.get("MODEL");
  EngineOptions options = build_flags_from(arguments);
  const std::optional<std::string> engine = arguments.get("--output");
  if (engine) {
    build_bev_engine(model, *engine, build, options, probe);
    notice(format("built {}", quote(*engine)));
  }
  if (!arguments.has("FRAMES")) return std::nullopt;
  options.environment.architectures.clear();
  if (is_folder(model) && (!engine || !device_named(options.device))) return open_bev_network(model, build, options);
  options.build = {};
  return open_bev_network(engine.value_or(model), {}, options);
}

void save_stages(const TensorMap& stages, const fs::path& folder) {
  if (stages.empty())
    fail(ErrorCode::kInvalidArgument, "this engine does not keep its stages' results. Build it with --save-stages.");
  make_output_folder(folder);
  for (const auto& [name, tensor] : stages) {
    AtomicFile file(folder / (name + ".tensor"));
    write_tensor_file(tensor, file);
    file.commit(false);
  }
}

/// Runs frames, and sends their results where the options say.
class FrameRunner {
 public:
  /// Opens nothing.
  explicit FrameRunner(const Arguments& arguments)
      : arguments_(arguments),
        confidence_(fraction_from(arguments, "--conf")),
        iterations_(count_from(arguments, "--iterations", 0, kMostTimedFrames)) {
    if (const auto name = arguments.get("--point-layout"))
      layout_ = parse_option("--point-layout", [&] { return parse_point_layout(*name); });
  }

  void check_outputs() {
    const std::vector<std::string> inputs = bev_input_files(arguments_);
    for (const char* option : {"--output", "--submission"}) {
      if (const auto path = arguments_.get(option)) check_not_among(*path, inputs);
    }
    if (const auto path = arguments_.get("--draw")) pictures_.emplace(*path, inputs, notice);
  }

  /// Nothing if it cannot be read, which is reported in its turn.
  std::optional<BevFrame> first_frame(const BevSettings& settings, int point_columns) const {
    if (!arguments_.has("FRAMES")) return std::nullopt;
    try {
      return read_bev_frame(arguments_.all("FRAMES").front(), settings, {layout_, point_columns},
                            arguments_.get("--points").value_or(""));
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  int run_all(BevFusion& network) {
    notice("precisions: " +
           join(network.stages(), ", ", [](const BevStage& stage) { return stage.name + " " + stage.precision; }));
    if (const auto path = arguments_.get("--submission")) submission_.emplace(*path, network.settings().classes);
    // The benchmark ranks every box, however unsure.
    if (confidence_ || submission_) network.set_confidence(confidence_.value_or(0));
    const std::vector<std::string> folders = arguments_.all("FRAMES");
    PixelPool pool(network.engine() ? std::optional(network.engine()->device()) : std::nullopt);
    size_t failures = 0;
    for (size_t index = 0; index < folders.size(); ++index) {
      try {
        run_one(network, pool, folders[index], index);
      } catch (const Error& error) {
        report_error(names_folder(error.what(), folders[index])
                         ? error.what()
                         : format("{}: {}", quote(folders[index]), error.what()));
        ++failures;
      }
    }
    if (submission_ && failures > 0)
      notice(format("no submission is written, since {} of {} frames failed", failures, folders.size()));
    if (submission_ && failures == 0) submission_->finish();
    return failures > 0 ? kFailed : kDone;
  }

 private:
  void run_one(BevFusion& network, PixelPool& pool, const std::string& folder, size_t index) {
    const BevFrame frame = read_bev_frame(folder, network.settings(), {layout_, network.point_columns()},
                                          arguments_.get("--points").value_or(""), pool);
    const BevResult result = network.run(frame);
    if (submission_) submission_->add(read_nuscenes_sample(folder), result.boxes);
    if (const auto path = arguments_.get("--save-stages"))
      save_stages(result.stages, fs::path(*path) / std::to_string(index));
    if (pictures_) {
      const std::string name = fs::absolute(fs::path(folder) / "").lexically_normal().parent_path().filename();
      pictures_->add({.source = name + ".jpg"}, draw_bev_picture(frame, result.boxes, network.settings()));
    }
    std::optional<BevTimes> times;
    if (arguments_.has("--time"))
      times = network.time(frame, iterations_ > 0 ? iterations_ : network.engine() ? 50 : 1);
    print_bev_frame(arguments_, network, folder, frame.points.shape()[0], result, times);
  }

  const Arguments& arguments_;
  std::optional<float> confidence_;
  int iterations_;
  std::optional<PointLayout> layout_;
  std::optional<PictureFolder> pictures_;
  std::optional<NuscenesSubmission> submission_;
};

int bevfusion(const Arguments& arguments) {
  check_usage(arguments);
  FrameRunner runner(arguments);
  runner.check_outputs();
  std::optional<BevFusion> network = prepared_network(arguments, std::bind_front(&FrameRunner::first_frame, &runner));
  return network ? runner.run_all(*network) : kDone;
}

std::vector<Option> building_options() {
  return in_group(
      "Building",
      {{"-o,--output", "ENGINE", "Save all stages and the settings as one engine, checked on the first frame if any"},
       {"--settings", "FILE", "Ranges, voxels, classes and so on, or nuscenes (default: bevfusion.json in the folder)"},
       {"--precision", "TYPE", "fp16 (default), int8 for the stages that have scales, bf16, tf32 or fp32"},
       {"--stage-precision", "STAGE=TYPE", "Another for lidar, camera, vtransform, fuser or head", true}});
}

}  // namespace

Command bevfusion_command() {
  return {"bevfusion",
          "Find 3-D boxes in camera images and lidar points",
          {{{"MODEL", "MODEL", "A folder with CUDA-BEVFusion's five ONNX files, or an engine made from one"},
            {"FRAMES", "[FRAMES]", "Folders with a frame's images, points and calibration", true},
            {"--points", "FILE", "A point file in place of the frame's own"},
            {"--point-layout", "LAYOUT", "nuscenes, kitti, float32 or float16 (default: the one that the file fits)"},
            {"--conf", "SCORE", "The least score of a box (default: the settings')"},
            json_option(),
            {"--draw", "FOLDER", "Save a bird's-eye picture with the camera views for each frame"},
            {"--submission", "FILE", "Save the boxes as a nuScenes results file; --conf is then 0"},
            {"--save-stages", "FOLDER", "Save what each stage computed, as .tensor files"},
            {"--time", "", "Time each stage and the whole frame"},
            {"--iterations", "N", "The runs behind each time (default: 50, and 1 on the CPU)"},
            {"--layers", "", "Time each kernel too"}},
           building_options(),
           build_options({"--device", "--timing-only", "--layer-precision", "--no-check", "--trust-plugins", "--arch",
                          "--kernels", "--cache-dir", "--read-only-cache", "--no-cache"})},
          bevfusion};
}

}  // namespace tenon::cli
