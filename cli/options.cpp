#include "options.h"

#include <algorithm>

#include "compiler/port_types.h"
#include "console.h"
#include "detect_options.h"
#include "io/numpy_file.h"
#include "io/tensor_file.h"
#include "io/text.h"
#include "kernels/gpus/cards.h"
#include "perception/labels.h"
#include "pipeline/output_paths.h"
#include "values.h"

namespace tenon::cli {
namespace {

std::map<std::string, std::string> array_paths(const Arguments& arguments) {
  return named_values(arguments, "--input", "x=file.npy", false);
}

struct BuildFlag {
  Option option;
  /// Called with each value, or once for a switch.
  void (*read)(EngineOptions& options, const std::string& text) = nullptr;
};

void read_architectures(EngineOptions& options, const std::string& list) {
  for (const std::string_view name : split(list, ",")) options.environment.architectures.emplace_back(name);
}

void read_cards(EngineOptions& options, const std::string& list) {
  for (const std::string_view name : split(list, ","))
    options.environment.architectures.emplace_back(card_named(name).name);
}

std::vector<BuildFlag> build_flags() {
  using O = EngineOptions&;
  using Text = const std::string&;
  return {
      {{"--device", "DEVICE", "cpu, cuda:N, a GPU's UUID or its PCI address (default: the first GPU)"},
       [](O o, Text text) { o.device = text; }},
      {{"--precision", "TYPE", "fp32, tf32 (default), fp16, bf16, int8 or fp8"},
       [](O o, Text text) { o.build.give(&BuildOptions::precision) = parse_precision(text); }},
      {{"--calibration", "PATH",
        "Samples to find 8-bit scales on: a folder of images or of .npz files, or one such file"},
       [](O o, Text text) { o.scales.calibration = text; }},
      {{"--samples", "N", "The most samples to take from there (default: 512)"}},
      {{"--calibration-cache", "FILE", "Take the 8-bit scales from a TensorRT calibration cache"},
       [](O o, Text text) { o.scales.calibration_cache = text; }},
      {{"--timing-only", "", "Make the 8-bit scales up, or run an engine that has such: the results are wrong"},
       [](O o, Text) { o.scales.timing_only = true; }},
      {{"--layer-precision", "PATTERN=TYPE",
        "Another precision for the nodes and tensors that match, such as '/head/*=fp32'", true},
       [](O o, Text text) { o.build.give(&BuildOptions::layer_precisions).push_back(parse_layer_precision(text)); }},
      {{"--no-check", "", "Do not check the precision against fp32, nor widen the layers that fail"},
       [](O o, Text) { set_check(o, false); }},
      {shape_option()},
      {{"--max-size", "[NODE=]N", "The bound of sizes that come from data, where the model sets none", true},
       [](O o, Text text) { add_max_size(o.build.give(&ImportOptions::max_sizes), text); }},
      {plugin_option(), [](O o, Text text) { o.plugin_files.push_back(text); }},
      {{"--trust-plugins", "", "Take a model that holds CUDA source, which is as powerful as a program"},
       [](O o, Text) { o.trust_plugins = true; }},
      {{"--input-type", "[NAME=]TYPE", "Take uint8, fp16, bf16 or fp32 for one float input, or for all", true},
       [](O o, Text text) { add_port_type(o.build.give(&BuildOptions::input_types), text); }},
      {{"--output-type", "[NAME=]TYPE", "Likewise for outputs; uint8 is rounded and clamped", true},
       [](O o, Text text) { add_port_type(o.build.give(&BuildOptions::output_types), text); }},
      {{"--arch", "LIST", "The architectures, such as sm_80,sm_90a (default: the GPU's own)", true},
       read_architectures},
      {{"--gpu", "LIST", "The cards to build for, such as l4,rtx-4090,orin-nano", true}, read_cards},
      {{"--kernels", "SET", "best (default), portable (those of RTX cards) or generic (plain and slow)"},
       [](O o, Text text) { o.build.give(&BuildOptions::kernels) = parse_kernel_set(text); }},
      {{"--strip", "", "Leave the model out of the engine, which then cannot rebuild itself"},
       [](O o, Text) { o.strip = true; }},
      {{"--line-info", "FOLDER", "Give kernels line information, and write their sources there"},
       [](O o, Text text) { o.environment.source_folder = text; }},
      {{"--cache-dir", "FOLDER", "Where kernels and timings are kept (default: ~/.cache/tenon)"},
       [](O o, Text text) { o.environment.cache_folder = text; }},
      {{"--read-only-cache", "", "Read the cache and add nothing to it"},
       [](O o, Text) { o.environment.read_only_cache = true; }},
      {{"--no-cache", "", "Neither read nor write the cache"}, [](O o, Text) { o.environment.cache_folder.clear(); }}};
}

ImageChoices image_flags(const Arguments& arguments) {
  ImageChoices choices;
  for (const std::string_view key : kChoiceKeys) {
    std::string flag = format("--{}", key);
    std::ranges::replace(flag, '_', '-');
    if (const auto text = arguments.get(flag)) parse_option(flag, [&] { choose(choices, key, *text); });
  }
  return choices;
}

}  // namespace

std::vector<Option> in_group(const std::string& group, std::vector<Option> options) {
  for (Option& option : options) option.group = group;
  return options;
}

Option file_option() { return {"FILE", "FILE", "An ONNX model or an engine"}; }
Option json_option() { return {"--json", "", "Report as JSON"}; }
Option shape_option() {
  return {"--shape", "NAME=SHAPE",
          "An input's shape, x=1..8..64x3x224x224 for min..typical..max; or a dimension's, batch=1..8..64", true};
}

Option plugin_option() {
  return {"--plugin", "FILE", "A custom operator: op.cu, OPERATOR=graph.onnx, or an ONNX file of functions", true};
}

std::vector<Option> build_options() {
  std::vector<Option> options;
  std::ranges::transform(build_flags(), std::back_inserter(options), &BuildFlag::option);
  return in_group("Building", std::move(options));
}

std::vector<Option> build_options(std::initializer_list<std::string_view> names) {
  std::vector<Option> options = build_options();
  std::erase_if(options, [&](const Option& option) { return std::ranges::count(names, option.name) == 0; });
  return options;
}

std::vector<Option> input_options() {
  return {{"--inputs", "FILE.npz", "The inputs, as arrays keyed by name"},
          {"--input", "NAME=FILE", "One input, as a .npy or .tensor file; it replaces the one in --inputs", true}};
}

std::vector<Option> image_options() {
  return in_group(
      "Preprocessing",
      {{"--preprocess", "FILE", "A timm config.json, or a Hugging Face preprocessor_config.json or config.json", true},
       {"--labels", "FILE", "The classes' names: one a line, or JSON"},
       {"--resize", "SIZE", "The shorter side, or HEIGHTxWIDTH"},
       {"--crop", "SIZE", "The centre that the model gets: a side, or HEIGHTxWIDTH"},
       {"--interpolation", "FILTER", "bilinear, bicubic, nearest, lanczos, box or hamming"},
       {"--fit", "FIT", "crop (resize, then take the centre) or letterbox (the whole image, padded)"},
       {"--antialias", "on|off", "Filter as Pillow does, or sample as OpenCV does"},
       {"--fill", "LEVEL", "The grey of the padding, from 0 to 255"},
       {"--softmax", "on|off",
        "Whether a classifier's scores pass through one (default: unless the graph gives probabilities)"},
       {"--channel-order", "ORDER", "rgb, bgr or gray"},
       {"--scale", "NUMBER", "What each byte is multiplied by, such as 1/255"},
       {"--mean", "LIST", "What is then subtracted: one number, or one per channel"},
       {"--std", "LIST", "What that is divided by: one number, or one per channel"}});
}

void check_values(const Arguments& arguments) {
  array_paths(arguments);
  image_flags(arguments);
  build_flags_from(arguments);
}

ShapeRanges shapes_from(const Arguments& arguments) {
  ShapeRanges shapes;
  for (const auto& entry : named_values(arguments, "--shape", "x=8x3x224x224", true)) {
    shapes[entry.first] = parse_option("--shape", [&] { return parse_shape_range(entry.second); });
  }
  return shapes;
}

EngineOptions build_flags_from(const Arguments& arguments) {
  if (arguments.has("--no-cache") && arguments.has("--cache-dir"))
    wrong_usage("give --cache-dir or --no-cache, not both");
  EngineOptions options = {.environment = {.progress = Progress(), .notice = notice}, .allow_restating = false};
  for (const BuildFlag& flag : build_flags()) {
    const std::string& name = flag.option.name;
    if (flag.read == nullptr || !arguments.has(name)) continue;
    for (const std::string& text : flag.option.value.empty() ? std::vector<std::string>(1) : arguments.all(name))
      parse_option(name, [&] { flag.read(options, text); });
  }
  if (arguments.has("--shape")) options.build.give(&ImportOptions::shapes) = shapes_from(arguments);
  if (arguments.has("--samples")) options.scales.samples = count_from(arguments, "--samples", 0, kMostSamples);
  check_options(options);
  return options;
}

EngineOptions options_from(const Arguments& arguments) {
  EngineOptions options = build_flags_from(arguments);
  options.stages = detector_choices(arguments);
  options.stages.image = image_options_from(arguments);
  return options;
}

BuildJob run_job(const ModelFile& file, const EngineOptions& options, decltype(job_to_run) make) {
  BuildJob job = make(file, options);
  if (job.request.environment.device) return job;
  if (options.build.names().contains("precision") && job.request.options.precision != Precision::kFp32)
    notice("the CPU computes in the model's own types, whatever --precision says");
  if (options.build.names().contains("layer_precisions")) notice("--layer-precision has no effect on the CPU");
  return job;
}

TensorMap read_inputs(const Arguments& arguments) {
  TensorMap inputs = arguments.has("--inputs") ? read_npz(*arguments.get("--inputs")) : TensorMap();
  for (const auto& [name, path] : array_paths(arguments)) inputs[name] = read_array(path);
  return inputs;
}

ImageOptions image_options_from(const Arguments& arguments) {
  ImageOptions options{image_flags(arguments), read_image_configs(arguments.all("--preprocess"))};
  if (const auto path = arguments.get("--labels")) options.flags.labels = read_labels(*path);
  return options;
}

void check_not_an_input(const std::string& path, const Arguments& arguments, const ModelFile& file,
                        std::vector<std::string> inputs) {
  const EngineOptions sources = {.plugin_files = arguments.all("--plugin")};
  std::ranges::move(files_to_keep(file, sources), std::back_inserter(inputs));
  inputs.push_back(file.name());
  for (const char* option : {"--inputs", "--calibration", "--calibration-cache", "--preprocess", "--labels"}) {
    for (const std::string& input : arguments.all(option)) inputs.push_back(input);
  }
  for (const auto& [name, input] : array_paths(arguments)) inputs.push_back(input);
  check_not_among(path, inputs);
}

}  // namespace tenon::cli
