#include "frames.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "api/widening.h"
#include "console.h"
#include "driver/device.h"
#include "interruption.h"
#include "io/text.h"
#include "runtime/engine.h"

namespace tenon::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostBatch = 65'536;
constexpr int kMostThreads = 1024;
constexpr double kLongestDelayMs = 60'000;
constexpr int kMostEvery = 1'000'000'000;
constexpr std::array<std::string_view, 3> kDecodingNames = {"auto", "cpu", "gpu"};
/// Nobody waits on one frame of a file, and full batches are faster.
constexpr auto kDelayForFiles = std::chrono::milliseconds(20);

std::vector<std::string> device_names(const Arguments& arguments) {
  const std::string list = arguments.get("--device").value_or("");
  const std::vector<std::string_view> names = split(list, ",");
  if (names.size() > 1 && std::ranges::count(names, "cpu") > 0) wrong_usage("--device takes cpu, or a list of GPUs");
  if (arguments.has("--device") && std::ranges::count(names, "") > 0)
    wrong_usage("--device has an empty name in {}", quote(list));
  return {names.begin(), names.end()};
}

bool has_live_input(const Arguments& arguments) {
  return arguments.has("--live") || std::ranges::any_of(arguments.all("INPUTS"), [](const std::string& name) {
           return kind_of_input(name) == InputKind::kCamera;
         });
}

/// Redraws the progress bar a few times a second, and only on a terminal.
class Meter {
 public:
  explicit Meter(const Pipeline& pipeline) : pipeline_(pipeline) {}
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() { erase(); }

  void show(int64_t done, int64_t total) {
    constexpr auto kPeriod = std::chrono::milliseconds(100);
    if (!can_redraw() || Clock::now() < next_) return;
    next_ = Clock::now() + kPeriod;
    const PipelineStats stats = pipeline_.stats();
    const std::string title =
        format("{}, {:.0f} a second{}", number_of(stats.frames, "frame"), static_cast<double>(stats.frames) / seconds(),
               stats.dropped > 0 ? format(", {} dropped", stats.dropped) : "");
    done < total ? Progress()(title, static_cast<int>(done), static_cast<int>(total)) : show_status(title);
    is_shown_ = true;
  }

  /// Before results are printed over it.
  void erase() {
    if (std::exchange(is_shown_, false)) show_status("");
  }

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  const Pipeline& pipeline_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_;
  bool is_shown_ = false;
};

std::string closing_line(const PipelineStats& stats, double seconds) {
  std::string line = format("{} in {:.2f} s ({:.1f} a second)", number_of(stats.frames, "frame"), seconds,
                            static_cast<double>(stats.frames) / seconds);
  if (stats.failed > 0) line += format(", {} failed", stats.failed);
  if (stats.dropped > 0) line += format(", {} dropped", stats.dropped);
  if (stats.gpu_decoded > 0) line += format(", {} decoded on the GPU", stats.gpu_decoded);
  if (stats.frames == 0) return line;
  std::vector<std::pair<std::string_view, double>> stages = {
      {"read", stats.read_seconds},       {"upload", stats.upload_seconds}, {"preprocess", stats.preprocess_seconds},
      {"network", stats.network_seconds}, {"decode", stats.decode_seconds}, {"download", stats.download_seconds}};
  std::erase_if(stages, [](const auto& stage) { return stage.second == 0; });
  return format("{}; ms a frame: {}", line, join(stages, ", ", [&](const auto& stage) {
                  return format("{} {:.3f}", stage.first, 1000 * stage.second / static_cast<double>(stats.frames));
                }));
}

}  // namespace

Option inputs_option() {
  return {"INPUTS", "INPUTS", "Images, videos, folders, lists of files (.txt), or cameras (rtsp://..., /dev/video0)",
          true};
}

std::vector<Option> pipeline_options() {
  return in_group(
      "Pipeline",
      {{"--batch", "N", "The most frames in a batch (default: what suits the engine)"},
       {"--max-delay", "MS", "How long a frame may wait for its batch to fill (default: 20, or 2 with cameras)"},
       {"--threads", "N", "The threads that decode images (default: one a core)"},
       {"--streams", "N", "Batches under way on each GPU (default: 3). --device cuda:0,cuda:1 uses several GPUs"},
       {"--jpeg", "WHERE", "What decodes JPEGs: auto (default), cpu or gpu"},
       {"--decoder", "WHERE", "What decodes video: auto (default), cpu for FFmpeg or gpu for NVDEC"},
       {"--every", "N", "Take only every Nth frame of each video and camera"},
       {"--parallel", "N", "Video files to read side by side; their results then interleave (default: 1)"},
       {"--live", "", "Play video files at their own pace, side by side, as cameras"}});
}

PipelineOptions pipeline_options_from(const Arguments& arguments) {
  PipelineOptions options;
  options.max_batch = count_from(arguments, "--batch", 0, kMostBatch);
  options.decode_threads = count_from(arguments, "--threads", 0, kMostThreads);
  options.streams = count_from(arguments, "--streams", options.streams, kMostThreads);
  if (!has_live_input(arguments)) options.max_delay = kDelayForFiles;
  if (const auto text = arguments.get("--max-delay")) {
    const double ms = parse_number(*text).value_or(-1);
    if (ms < 0 || ms > kLongestDelayMs) {
      wrong_usage("--max-delay is milliseconds from 0 to {}, not {}", kLongestDelayMs, quote(*text));
    }
    options.max_delay = std::chrono::microseconds(static_cast<int64_t>(1000 * ms));
  }
  options.jpeg = choice_from<JpegDecoding>(arguments, "--jpeg", kDecodingNames).value_or(options.jpeg);
  read_options_from(arguments);
  return options;
}

ReadOptions read_options_from(const Arguments& arguments) {
  return {.live = arguments.has("--live"),
          .every = count_from(arguments, "--every", 1, kMostEvery),
          .parallel = count_from(arguments, "--parallel", 1, kMostThreads),
          .decoder = choice_from<VideoDecoding>(arguments, "--decoder", kDecodingNames).value_or(VideoDecoding::kAuto)};
}

BuildJob pipeline_job(const Arguments& arguments, const ModelFile& file) {
  EngineOptions options = options_from(arguments);
  options.device = device_names(arguments).front();
  return run_job(file, options);
}

Executors open_executors(const Arguments& arguments, const BuildJob& job) {
  if (!job.request.environment.device) return {open_executor(job.file, job.request)};
  std::vector<int> devices;
  for (const std::string& name : device_names(arguments)) {
    const int device = device_named(name).value();
    if (std::ranges::count(devices, device) > 0) wrong_usage("--device names cuda:{} twice", device);
    devices.push_back(device);
  }
  Executors executors;
  std::map<std::string, EngineFile> engines;
  for (const int device : devices) {
    const std::string& kind = device_info(device).name;
    if (!engines.contains(kind)) {
      BuildRequest own = job.request;
      own.environment.device = device;
      engines.emplace(kind, engine_for_device(job.file, own));
    }
    executors.push_back(with_widening(gpu_executor(engine_from_file(engines.at(kind), device)), job, {}));
  }
  return executors;
}

int process_inputs(const Arguments& arguments, Pipeline& pipeline, const FrameHandlers& handlers) {
#ifdef M_ARENA_MAX
  // With a heap for each thread that reads files, every one slowly grows to the most that it has ever held.
  mallopt(M_ARENA_MAX, 2);
#endif
  int status = kDone;
  watch_for_interruption();
  Meter meter(pipeline);
  const bool shares_terminal = isatty(STDOUT_FILENO) != 0;
  ReadOptions reading = read_options_from(arguments);
  reading.keep_frames = handlers.keep_frames;
  const auto pause = [&](bool is_last) {
    if (handlers.on_pause && shares_terminal) meter.erase();
    if (handlers.on_pause) handlers.on_pause(is_last);
  };
  pipeline.process(arguments.all("INPUTS"),
                   {.result =
                        [&](FrameResult& result) {
                          if (shares_terminal) meter.erase();
                          handlers.on_result(result);
                        },
                    .failure =
                        [&](const Error& error) {
                          report_error(error.what());
                          status = kFailed;
                        },
                    .progress = [&](int64_t done, int64_t total) { meter.show(done, total); },
                    .should_stop =
                        [&] {
                          pause(false);
                          return interrupting_signal() != 0;
                        },
                    .notice = notice,
                    .video_ended = handlers.on_video_end},
                   reading);
  pause(true);
  const bool interrupted = interrupting_signal() != 0;
  notice((interrupted ? "interrupted after " : "") + closing_line(pipeline.stats(), meter.seconds()));
  return interrupted ? kInterrupted : status;
}

std::vector<InputFile> quietly_listed(const Arguments& arguments) {
  return list_inputs(arguments.all("INPUTS"), [](const Error&) {});
}

std::vector<std::string> input_files(const Arguments& arguments) {
  std::vector<std::string> paths;
  for (InputFile& input : quietly_listed(arguments)) paths.push_back(std::move(input.path));
  return paths;
}

Option font_option() {
  return {"--font", "FILE", "A .ttf, .otf or .ttc for the drawn names, as for Chinese (default: DejaVu Sans)"};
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

std::string label_of(int64_t class_index, std::span<const std::string> labels) {
  return class_index < std::ssize(labels) ? labels[class_index] : std::to_string(class_index);
}

Json::Members source_members(const Frame& frame) {
  if (!frame.index) return {{"image", frame.source}};
  return {
      {"image", frame.source}, {"frame", *frame.index}, {"time", Json::verbatim(format("{:.6f}", frame.time_seconds))}};
}

std::string describe_source(const Frame& frame) {
  if (!frame.index) return printable(frame.source);
  return format("{}, frame {} at {:.3f} s", printable(frame.source), *frame.index, frame.time_seconds);
}

}  // namespace tenon::cli
