#include <algorithm>

#include "api/scales.h"
#include "console.h"
#include "driver/device.h"
#include "io/text.h"
#include "json.h"
#include "layers.h"
#include "options.h"
#include "report/page.h"

namespace tenon::cli {
namespace {

constexpr size_t kRankedLayers = 5;
constexpr int kMostSurveyRuns = 100'000;

/// An ONNX model's first byte is a field's tag, and never the start of a JSON array or a byte order mark.
bool is_profile(const std::string& path) {
  const Bytes bytes = OpenFile(path, "engine or profile").head();
  const std::string_view text = bytes.text();
  return lower_case(path).ends_with(".json") || trim(text.substr(0, 64)).starts_with('[') ||
         text.starts_with("\xEF\xBB\xBF");
}

report::Survey survey_file(const Arguments& arguments, const ModelFile& given, bool has_model) {
  EngineOptions options = options_from(arguments);
  const std::optional<int> device = device_named(options.device);
  const int iterations = count_from(arguments, "--iterations", 100, kMostSurveyRuns);
  const std::string arch = arguments.get("--arch").value_or("");
  if (given.engine) {
    // Here --arch picks a plan, and beside a model the others are that model's.
    if (!has_model) {
      options.environment.architectures.clear();
      refuse_settled_options(given, options);
      with_scales(with_plugins(given, options), options, {});
    }
    return report::survey_engine(*given.engine, arch, device, iterations);
  }
  if (!device && arch.empty()) {
    fail(ErrorCode::kNoDevice, "there is no GPU to build {} for. Name one, as in --arch sm_90a.\n{}",
         quote(given.model->name), arguments.has("--device") ? "" : why_no_gpu());
  }
  BuildJob job = job_to_build(given, options);
  job.request.add_stages = nullptr;
  EngineContents contents = build_engine(job.file, job.request);
  // An engine with any source keeps its kernels' own, and nothing here reads the model again.
  if (!arguments.has("--strip")) contents.source.emplace();
  return report::survey_engine({serialize_engine(contents), given.model->name}, arch, device, iterations);
}

void print_result(const Arguments& arguments, const report::Survey& survey) {
  const std::string path = *arguments.get("--output");
  const std::vector<Step>& steps = survey.network().steps;
  const std::vector<int> ranking = survey.by_time_lost();
  const auto roofline_us = [&](int step) { return report::roofline_us(steps[step].info, survey.peaks); };
  if (arguments.has("--json")) {
    const auto layer = [&](int step) {
      Json::Members members = layer_members(steps[step].info);
      members.insert(members.end(), {{"median_ms", survey.step_us[step] / 1000},
                                     {"roofline_ms", roofline_us(step) / 1000},
                                     {"lost_ms", survey.lost_us(step) / 1000}});
      return Json::object(members);
    };
    return print_line(Json::object({{"page", path},
                                    {"arch", survey.plan.arch},
                                    {"kernels", steps.size()},
                                    {"median_ms", survey.run_us ? Json(*survey.run_us / 1000) : Json()},
                                    {"ranking", Json::array(ranking, layer)}})
                          .text());
  }
  std::vector<std::vector<std::string>> rows = {{"  us lost", "       us", "Layer", "Type", "Kernel", "Nodes"}};
  for (const int step : std::span(ranking).first(std::min(ranking.size(), kRankedLayers))) {
    rows.push_back({format("{:9.1f}", survey.lost_us(step)), format("{:9.1f}", survey.step_us[step])});
    std::ranges::move(layer_cells(steps[step].info), std::back_inserter(rows.back()));
  }
  if (!ranking.empty()) print_table(rows);
  print_line(
      format("Wrote {}: {} for {}", printable(path), number_of(steps.size(), "kernel"), printable(survey.plan.arch)));
}

int explore(const Arguments& arguments) {
  if (!arguments.has("--output")) wrong_usage("say where the page goes with -o PAGE.html");
  check_values(arguments);
  std::vector<std::string> paths = arguments.all("FILE");
  if (paths.size() > 2) wrong_usage("give one engine, and at most one engine or profile to compare it with");
  if (arguments.all("--arch").size() > 1 || arguments.get("--arch").value_or("").find(',') != std::string::npos)
    wrong_usage("a page shows one plan, so give --arch one architecture");
  const auto profile = std::ranges::stable_partition(paths, std::not_fn(is_profile)).begin();
  if (profile == paths.begin()) wrong_usage("a profile is compared with an engine: give that too");
  std::vector<ModelFile> files;
  std::transform(paths.begin(), profile, std::back_inserter(files), ModelFile::open);
  for (const ModelFile& file : files) check_not_an_input(*arguments.get("--output"), arguments, file, paths);
  const std::string profile_text = profile == paths.end() ? "" : read_text_file(*profile, "profile");
  AtomicFile output(*arguments.get("--output"));

  const bool has_model = std::ranges::any_of(files, [](const ModelFile& file) { return file.model.has_value(); });
  std::vector<report::Survey> surveys;
  for (const ModelFile& file : files) {
    const report::Survey& survey = surveys.emplace_back(survey_file(arguments, file, has_model));
    if (!survey.run_us && arguments.get("--device") != "cpu") {
      notice(format("{} is shown without times: {}", quote(survey.name),
                    has_gpu() ? "this GPU cannot run its plan for " + printable(survey.plan.arch) : why_no_gpu()));
    }
  }
  std::optional<report::Comparison> comparison;
  if (surveys.size() > 1) comparison = report::compare_engines(surveys[0], surveys[1]);
  if (profile != paths.end()) comparison = report::compare_with_profile(surveys[0].network(), profile_text, *profile);
  const auto is_shared = [](const report::LayerGroup& group) { return !group.first.empty() && !group.second.empty(); };
  if (comparison && std::ranges::none_of(comparison->groups, is_shared))
    notice(format("{} names none of the engine's nodes, so only the totals compare", quote(comparison->name)));
  output.write(report::explorer_page(surveys, comparison));
  output.commit();
  print_result(arguments, surveys.front());
  return kDone;
}

}  // namespace

Command explore_command() {
  return {
      "explore",
      "Show an engine's kernels, times and memory on one HTML page",
      {{{"FILE", "FILE", "An engine or a model; then perhaps another, or trtexec's exported profile, to compare", true},
        {"-o,--output", "PAGE", "Where the page goes"},
        {"--iterations", "N", "The number of timed runs (default: 100)"},
        json_option()},
       build_options()},
      explore};
}

}  // namespace tenon::cli
