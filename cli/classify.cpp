#include <algorithm>

#include "console.h"
#include "frames.h"
#include "perception/class_truth.h"

namespace tenon::cli {
namespace {

constexpr int kDefaultTop = 5;
constexpr int kMostTop = 1'000'000;

void print_classes_json(const Frame& frame, const std::vector<Prediction>& top,
                        const std::vector<std::string>& labels) {
  const auto entry = [&](const Prediction& prediction) {
    return Json::object(
        {{"class", prediction.index}, {"label", label_of(prediction.index, labels)}, {"score", prediction.score}});
  };
  Json::Members members = source_members(frame);
  members.emplace_back("top", Json::array(top, entry));
  print_line(Json::object(members).text());
}

void print_classes(const Frame& frame, const std::vector<Prediction>& top, const std::vector<std::string>& labels) {
  std::string text = describe_source(frame);
  // Scores that are no fractions, such as a model's own percentages, are printed as they are.
  const bool are_fractions = top.empty() || top.front().score <= 1.01;
  for (const Prediction& prediction : top) {
    text += format("\n  {}  {}",
                   are_fractions ? format("{:5.1f}%", 100 * prediction.score) : format("{:6.2f}", prediction.score),
                   labels.empty() ? format("class {}", prediction.index)
                                  : format("{} ({})", printable(labels[prediction.index]), prediction.index));
  }
  print_line(text);
}

class Accuracy {
 public:
  static constexpr int kRanks = 5;

  explicit Accuracy(ClassTruth truth) : truth_(std::move(truth)) {
    if (!truth_.remark().empty()) notice(truth_.remark());
  }

  void add(const std::string& source, const std::vector<Prediction>& top) {
    const int64_t right = truth_.class_of(source);
    const auto found = std::ranges::find(top, right, &Prediction::index);
    ++images_;
    top5_ += found != top.end() && found - top.begin() < kRanks ? 1 : 0;
    if (!top.empty()) answers_.add(right, top.front().index);
  }

  void report(bool as_json) const {
    if (images_ == 0) return;
    truth_.check_against(answers_);
    const int64_t top1 = answers_.right();
    const auto share = [&](int64_t count) { return static_cast<double>(count) / static_cast<double>(images_); };
    print_line(as_json ? Json::object({{"images", images_}, {"top1", share(top1)}, {"top5", share(top5_)}}).text()
                       : format("Top-1 {:.2f}%, top-5 {:.2f}%, on {}", 100 * share(top1), 100 * share(top5_),
                                number_of(images_, "image")));
  }

 private:
  ClassTruth truth_;
  int64_t images_ = 0;
  int64_t top5_ = 0;
  Confusion answers_;
};

int classify_images(const Arguments& arguments) {
  check_values(arguments);
  const int top_count = count_from(arguments, "--top", kDefaultTop, kMostTop);
  const PipelineOptions pipeline_choices = pipeline_options_from(arguments);
  BuildJob job = pipeline_job(arguments, ModelFile::open(*arguments.get("FILE")));
  const ImageOptions options = image_options_from(arguments);
  std::optional<ClassifierSettings> built;
  job.request.add_stages = [&](Graphs& graphs) { built = add_classifier_stage(graphs, options, notice); };
  const Executors executors = open_executors(arguments, job);
  const ClassifierSettings settings = built ? *built : classifier_settings(job.file, *executors.front(), options);
  if (const std::string defaults = describe_defaults(settings.preprocessing); !defaults.empty()) notice(defaults);
  if (settings.labels.empty()) notice("the classes have no names. Give them with --labels FILE.");
  const ScoresOutput scores = scores_output(executors.front()->signature());
  std::optional<Accuracy> accuracy;
  if (const auto path = arguments.get("--truth"))
    accuracy.emplace(ClassTruth::read(*path, settings.labels, scores.classes));

  bool all_finite = true;
  const bool as_json = arguments.has("--json");
  Pipeline pipeline = make_pipeline(executors, pipeline_choices, settings.preprocessing);
  const auto report = [&](const FrameResult& result) {
    std::vector<Prediction> top = top_classes(to_doubles(result.outputs.at(scores.name)),
                                              std::max(top_count, Accuracy::kRanks), settings.softmax);
    if (accuracy) accuracy->add(result.frame.source, top);
    if (top.empty()) {
      report_error(format("the scores for '{}' are not finite. Check the preprocessing, or try --precision fp32.",
                          describe_source(result.frame)));
      all_finite = false;
      return;
    }
    top.resize(std::min<size_t>(top.size(), top_count));
    (as_json ? print_classes_json : print_classes)(result.frame, top, settings.labels);
  };
  const int status = process_inputs(arguments, pipeline, {report});
  if (status == kInterrupted) return status;
  if (accuracy) accuracy->report(as_json);
  return all_finite ? status : kFailed;
}

}  // namespace

Command classify_command() {
  return {"classify",
          "Name what images and videos show",
          {{file_option(),
            inputs_option(),
            {"--top", "N", "The number of classes to show (default: 5)"},
            {"--truth", "PATH",
             "Report top-1 and top-5: a table of images and their classes, or a folder of class folders"},
            json_option()},
           pipeline_options(),
           image_options(),
           build_options()},
          classify_images};
}

}  // namespace tenon::cli
