// What the commands that run images and video through a pipeline share. Such a command goes:
//   job = pipeline_job(...), with add_stages set;  executors = open_executors(...);
//   pipeline = make_pipeline(executors, pipeline_options_from(...), preprocessing);  process_inputs(...).
#pragma once

#include "json.h"
#include "media/font.h"
#include "media/inputs.h"
#include "options.h"
#include "pipeline/pipeline.h"

namespace tenon::cli {

/// The positional argument "INPUTS".
Option inputs_option();
std::vector<Option> pipeline_options();

/// Throws UsageError for a wrong value. Opens nothing.
PipelineOptions pipeline_options_from(const Arguments& arguments);
/// Likewise.
ReadOptions read_options_from(const Arguments& arguments);

/// As `run_job`, where --device may list several GPUs.
BuildJob pipeline_job(const Arguments& arguments, const ModelFile& file);
/// One for each device. GPUs of one kind share one build.
Executors open_executors(const Arguments& arguments, const BuildJob& job);

/// Runs INPUTS with a progress bar, reports each input that fails, and closes with the time of each stage. Gives
/// kDone, kFailed if an input failed, or kInterrupted after a signal, so that the caller can still finish its files.
/// What a handler throws ends the run.
struct FrameHandlers {
  std::function<void(FrameResult&)> on_result;
  // These may be empty.
  std::function<void(int64_t input)> on_video_end;
  /// For results that come late: called often, and with `is_last` once the inputs have ended.
  std::function<void(bool is_last)> on_pause;
  bool keep_frames = false;
};
int process_inputs(const Arguments& arguments, Pipeline& pipeline, const FrameHandlers& handlers);

/// The files that INPUTS stands for. Faults are reported when they are run.
std::vector<InputFile> quietly_listed(const Arguments& arguments);
std::vector<std::string> input_files(const Arguments& arguments);

Option font_option();
/// Says so if it cannot show one of the labels.
Font font_for(const Arguments& arguments, std::span<const std::string> labels);

/// Its number, if it has no name.
std::string label_of(int64_t class_index, std::span<const std::string> labels);

/// "image", and for a frame of a video "frame" and "time" as well.
Json::Members source_members(const Frame& frame);
/// The same for people, such as "street.mp4, frame 12 at 0.480 s". Printable.
std::string describe_source(const Frame& frame);

}  // namespace tenon::cli
