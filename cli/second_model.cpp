#include "second_model.h"

#include "api/image_jobs.h"
#include "console.h"
#include "media/canvas.h"
#include "perception/labels.h"

namespace tenon::cli {
namespace {

constexpr int kMostSecondTop = 1'000'000;

/// The command line as the second model sees it. What describes the detector's own model is left out.
Arguments second_arguments(const Arguments& arguments, const ModelFile& file) {
  Arguments own;
  const auto copy = [&](const std::string& from, const std::string& to) {
    if (arguments.has(from)) own.set(to, arguments.all(from));
  };
  for (const char* shared :
       {"--device", "--cache-dir", "--read-only-cache", "--no-cache", "--timing-only", "--streams"})
    copy(shared, shared);
  copy("--then-labels", "--labels");
  copy("--then-preprocess", "--preprocess");
  if (file.engine) return own;
  for (const char* shared : {"--kernels", "--no-check"}) copy(shared, shared);
  // Scales of 8 bits belong to the detector.
  const std::string precision = lower_case(arguments.get("--precision").value_or(""));
  if (!precision.empty()) own.set("--precision", {precision.ends_with('8') ? "fp16" : precision});
  return own;
}

}  // namespace

std::vector<Option> second_model_options() {
  return in_group(
      "Second model",
      {{"--then", "SECOND", "A classifier or an embedding model, ONNX or an engine, to run on each box"},
       {"--then-labels", "FILE", "Its classes' names. Without any, its output is also given as an embedding"},
       {"--then-preprocess", "FILE", "Its configuration file, as for --preprocess", true},
       {"--then-top", "N", "The number of its classes to report (default: 1)"}});
}

void SecondModel::check_values(const Arguments& arguments) {
  count_from(arguments, "--then-top", 1, kMostSecondTop);
  for (const Option& option : second_model_options())
    if (arguments.has(option.name) && !arguments.has("--then")) wrong_usage("{} goes with --then SECOND", option.name);
}

SecondModel::SecondModel(const Arguments& arguments) : top_(count_from(arguments, "--then-top", 1, kMostSecondTop)) {
  const ModelFile file = ModelFile::open(*arguments.get("--then"));
  const Arguments own = second_arguments(arguments, file);
  const auto say = [](std::string_view message) { notice(format("the second model: {}", message)); };
  EngineOptions options = options_from(own);
  options.device = split(options.device, ",").front();
  options.environment.notice = [say](std::string_view message) {
    if (!message.starts_with("running on the CPU")) say(message);
  };
  allow_batches(file, options);
  BuildJob job = job_to_run(file, options);
  job.request.add_stages = [image = options.stages.image, say](Graphs& graphs) {
    add_classifier_stage(graphs, image, say);
  };
  const Executors executors = open_executors(own, job);
  settings_ = classifier_settings(job.file, *executors.front(), options.stages.image);
  if (!settings_.preprocessing.defaults.empty()) {
    say(format(
        "preprocessing by default with {}. If it was trained otherwise, give --then-preprocess FILE, or build its "
        "engine with those flags.",
        flags_of_defaults(settings_.preprocessing)));
  }
  output_ = scores_output(executors.front()->signature()).name;
  files_ = job.files_to_keep;
  files_.push_back(file.name());
  if (const auto labels = own.get("--labels")) files_.push_back(*labels);
  PipelineOptions batching;
  batching.streams = pipeline_options_from(own).streams;
  batching.decode_threads = 1;
  pipeline_ = make_pipeline(executors, batching, settings_.preprocessing);
}

CropReport SecondModel::report(const Frame& frame, const Detection& found, const std::optional<FrameResult>& crop,
                               const Font* font) const {
  if (!crop) return {.remark = "no pixel to crop"};
  const std::vector<double> values = to_doubles(crop->outputs.at(output_));
  const std::vector<Prediction> top = top_classes(values, top_, settings_.softmax);
  if (top.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "the second model's output for a box of '{}' is not finite. Check its preprocessing, or try --precision fp32.",
         describe_source(frame));
  }
  const std::vector<std::string>& labels = settings_.labels;
  Json::Members members = {
      {"box", Json::array(crop_box(frame, found.box).value())},
      {"top", Json::array(top, [&](const Prediction& best) {
         return Json::object({{"class", best.index}, {"label", label_of(best.index, labels)}, {"score", best.score}});
       })}};
  // Nothing but names tells a classifier's logits from an embedding.
  const bool may_embed = labels.empty() && settings_.softmax;
  if (may_embed) members.emplace_back("embedding", Json::array(values));
  CropReport report = {Json::object(members), join(top, ", ", [&](const Prediction& best) {
                         return format("{}{} {:.1f}%", labels.empty() ? "class " : "", label_of(best.index, labels),
                                       100 * best.score);
                       })};
  if (font != nullptr && !may_embed)
    report.caption = caption_of(static_cast<int>(top[0].index), static_cast<float>(top[0].score), labels, *font);
  return report;
}

}  // namespace tenon::cli
