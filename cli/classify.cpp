#include "console.h"
#include "json.h"
#include "options.h"

namespace tenon::cli {
namespace {

constexpr int kDefaultTop = 5;
constexpr int kMostTop = 1'000'000;

std::string label_of(const Prediction& prediction, const std::vector<std::string>& labels) {
  return labels.empty() ? std::to_string(prediction.index) : labels[prediction.index];
}

void print_json(const std::string& path, const std::vector<Prediction>& top, const std::vector<std::string>& labels) {
  const auto entry = [&](const Prediction& prediction) {
    return Json::object(
        {{"class", prediction.index}, {"label", label_of(prediction, labels)}, {"score", prediction.score}});
  };
  print_line(Json::object({{"image", path}, {"top", Json::array(top, entry)}}).text());
}

void print_text(const std::string& path, const std::vector<Prediction>& top, const std::vector<std::string>& labels) {
  std::string text = printable(path);
  for (const Prediction& prediction : top) {
    text += format("\n  {:5.1f}%  {}", 100 * prediction.score,
                   labels.empty() ? format("class {}", prediction.index)
                                  : format("{} ({})", printable(labels[prediction.index]), prediction.index));
  }
  print_line(text);
}

int classify_images(const Arguments& arguments) {
  check_values(arguments);
  const int top_count = count_from(arguments, "--top", kDefaultTop, kMostTop);
  const ModelFile file = ModelFile::open(*arguments.get("FILE"));
  BuildRequest request = run_request(arguments, file);
  const ClassifierOptions options = classifier_options(arguments);
  std::optional<ClassifierSettings> settings;
  request.add_stages = [&](Graphs& graphs) { settings = add_classifier_stage(graphs, options, notice); };
  const std::unique_ptr<Executor> executor = open_executor(file, request);
  if (!settings) settings = classifier_settings(*executor, options);
  if (const std::string defaults = describe_defaults(settings->preprocessing); !defaults.empty()) notice(defaults);
  if (settings->labels.empty()) notice("the classes have no names. Give them with --labels FILE.");

  int status = kDone;
  const auto print_result = arguments.has("--json") ? print_json : print_text;
  classify(*executor, settings->preprocessing, arguments.all("IMAGES"), top_count,
           {.result = [&](const std::string& path, const auto& top) { print_result(path, top, settings->labels); },
            .failure =
                [&](const Error& error) {
                  report_error(error.what());
                  status = kFailed;
                }});
  return status;
}

}  // namespace

Command classify_command() {
  return {"classify",
          "Name what JPEG and PNG images show",
          {{file_option(),
            {"IMAGES", "IMAGES", "JPEG or PNG files", true},
            {"--top", "N", "The number of classes to show (default: 5)"},
            json_option()},
           image_options(),
           build_options()},
          classify_images};
}

}  // namespace tenon::cli
