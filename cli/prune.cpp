#include "prune/prune.h"

#include <algorithm>

#include "api/scales.h"
#include "console.h"
#include "edit/files.h"
#include "io/text.h"
#include "json.h"
#include "options.h"

namespace tenon::cli {
namespace {

constexpr int kLargestMultiple = 1024;

double channel_share(const std::string& given) {
  std::string_view text = trim(given);
  const bool is_percent = text.ends_with('%');
  if (is_percent) text = trim(text.substr(0, text.size() - 1));
  const double fraction = parse_number(text).value_or(0) / (is_percent ? 100 : 1);
  if (fraction <= 0 || fraction >= 1)
    wrong_usage("--channels is the share to remove, between 0 and 1, such as 0.25 or 25%, not {}", quote(given));
  return fraction;
}

PruneOptions prune_options(const Arguments& arguments) {
  if (!arguments.has("--output")) wrong_usage("give the file to write with -o");
  if (arguments.has("--channels") == arguments.has("--pattern")) wrong_usage("give either --channels or --pattern");
  if (const auto pattern = arguments.get("--pattern"); pattern && trim(*pattern) != "2:4")
    wrong_usage("the only --pattern that tensor cores speed up is 2:4, not {}", quote(*pattern));
  for (const char* option : {"--rank", "--multiple"})
    if (arguments.has(option) && !arguments.has("--channels")) wrong_usage("{} goes with --channels", option);
  check_values(arguments);

  PruneOptions options{.excluded = arguments.all("--exclude"), .import = {.shapes = shapes_from(arguments)}};
  if (const auto text = arguments.get("--channels")) options.channels = channel_share(*text);
  options.multiple = count_from(arguments, "--multiple", options.multiple, kLargestMultiple);
  options.rank = choice_from<ChannelRank>(arguments, "--rank", kChannelRankNames);
  if (options.rank == ChannelRank::kActivation && !arguments.has("--calibration"))
    wrong_usage("--rank activation needs samples: give --calibration");
  return options;
}

void print_json(const PrunedModel& result) {
  const auto layer_json = [](const PrunedLayer& layer) {
    return Json::object({{"name", layer.name},
                         {"pruned", layer.kept_because.empty()},
                         {"channels_before", layer.channels_before},
                         {"channels", layer.channels_after},
                         {"reason", Json::or_null(layer.kept_because)}});
  };
  print_line(Json::object(
                 {{"parameters_before", result.before.parameters},
                  {"parameters", result.after.parameters},
                  {"operations_before", result.before.operations},
                  {"operations", result.after.operations},
                  {"samples", Json::object({{"fitted", result.samples_fitted}, {"held_out", result.samples_held_out}})},
                  {"error", result.error ? Json(result.error->error) : Json()},
                  {"same_top_class", result.error ? Json(result.error->same_top_class) : Json()},
                  {"needs_fine_tuning", result.needs_fine_tuning},
                  {"layers", Json::array(result.layers, layer_json)}})
                 .text());
}

std::string in_brief(int64_t count) {
  for (const auto& [unit, letter] : {std::pair{1e9, 'G'}, {1e6, 'M'}, {1e3, 'k'}})
    if (static_cast<double>(count) >= unit) return format("{:.2f} {}", static_cast<double>(count) / unit, letter);
  return std::to_string(count);
}

std::string change_text(int64_t before, int64_t after) {
  return format("{} -> {} ({:+.0f} %)", in_brief(before), in_brief(after),
                100 * (static_cast<double>(after) / static_cast<double>(std::max<int64_t>(before, 1)) - 1));
}

void print_layers(const PrunedModel& result) {
  std::vector<std::vector<std::string>> rows = {{"layer", "channels", ""}};
  for (const auto& [name, before, after, kept_because] : result.layers) {
    const std::string note = !kept_because.empty() ? "whole: " + kept_because : before == after ? "2:4" : "";
    rows.push_back({name, before == after ? std::to_string(before) : format("{} -> {}", before, after), note});
  }
  print_table(rows);
  print_line("");
}

void print_summary(const PrunedModel& result) {
  const auto pruned = std::ranges::count(result.layers, "", &PrunedLayer::kept_because);
  std::vector<std::vector<std::string>> rows = {
      {"layers pruned", format("{} of {}", pruned, result.layers.size())},
      {"parameters", change_text(result.before.parameters, result.after.parameters)}};
  if (result.before.operations && result.after.operations)
    rows.push_back({"operations", change_text(*result.before.operations, *result.after.operations)});
  if (result.samples_fitted > 0) rows.push_back({"refitted to", number_of(result.samples_fitted, "sample")});
  if (result.error) {
    const bool is_real = result.samples_held_out > 0;
    rows.push_back({"output error",
                    format("{:.3f} on {}", result.error->error,
                           is_real ? number_of(result.samples_held_out, "sample") + " held out" : "random inputs")});
    if (is_real && result.error->same_top_class)
      rows.push_back({"same top class", format("{:.0f} %", 100 * *result.error->same_top_class)});
  }
  print_table(rows);
  if (!result.needs_fine_tuning)
    return print_line("The outputs changed little. Check its accuracy before you ship it.");
  print_line(result.samples_fitted > 0
                 ? "This model will need fine-tuning to get its accuracy back."
                 : "This model will need fine-tuning: nothing has made up for what was removed. --calibration FOLDER "
                   "recovers much of it.");
}

int prune(const Arguments& arguments) {
  const PruneOptions options = prune_options(arguments);
  const ModelFile file = ModelFile::open(*arguments.get("MODEL"));
  const std::string path = *arguments.get("--output");
  check_not_an_input(path, arguments, file);
  // Refitting takes minutes, so a path that cannot be written is refused first.
  const AtomicFile never_committed(path);
  const SourceModel source = file.source();
  const std::optional<Samples> samples = samples_for(source, options_from(arguments));

  const PrunedModel result = prune_model(source, samples, options, {.progress = Progress(), .notice = notice});
  edit::save_model(result.model, path);
  if (arguments.has("--json")) {
    print_json(result);
    return kDone;
  }
  if (arguments.has("--layers")) print_layers(result);
  print_summary(result);
  return kDone;
}

}  // namespace

Command prune_command() {
  return {"prune",
          "Remove channels, or zero two of every four weights",
          {{{"MODEL", "MODEL", "An ONNX model"},
            {"-o,--output", "FILE", "The ONNX file to write"},
            {"--pattern", "2:4", "Zero two of every four weights, for sparse tensor cores"},
            {"--channels", "FRACTION", "Remove this share of each layer's channels"},
            {"--rank", "NAME",
             "Keep channels by norm, batch-norm or activation (default: activation with samples, else norm)"},
            {"--multiple", "N", "Keep channels in multiples of this (default: 8)"},
            {"--exclude", "PATTERN", "Leave the layers of these names whole", true},
            {"--calibration", "PATH", "Samples to refit to: a folder of images or of .npz files, or one such file"},
            {"--samples", "N", format("The most samples to take from there (default: {})", SampleOptions().most)},
            {"--layers", "", "Show what became of each layer"},
            shape_option(),
            json_option()},
           image_options()},
          prune};
}

}  // namespace tenon::cli
