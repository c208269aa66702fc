#include "options.h"

#include <algorithm>

#include "compiler/build_options.h"
#include "compiler/port_types.h"
#include "console.h"
#include "driver/device.h"
#include "io/numpy_file.h"
#include "io/tensor_file.h"
#include "io/text.h"
#include "pipeline/output_paths.h"
#include "plugin/files.h"
#include "tasks/labels.h"
#include "values.h"

namespace tenon::cli {
namespace {

std::map<std::string, std::string> array_paths(const Arguments& arguments) {
  return named_values(arguments, "--input", "x=file.npy", false);
}

bool is_architecture(std::string_view name) {
  if (!name.starts_with("sm_") && !name.starts_with("compute_")) return false;
  name.remove_prefix(name.find('_') + 1);
  if (name.ends_with('a') || name.ends_with('f')) name.remove_suffix(1);
  return (name.size() == 2 || name.size() == 3) && name.find_first_not_of("0123456789") == std::string_view::npos;
}

void read_port_types(const Arguments& arguments, const std::string& option, PortTypes& types) {
  if (arguments.has(option)) types.clear();
  for (const std::string& text : arguments.all(option)) parse_option(option, [&] { add_port_type(types, text); });
}

BuildOptions options_from(const Arguments& arguments, BuildOptions options) {
  if (const auto name = arguments.get("--precision"))
    options.precision = parse_option("--precision", [&] { return parse_precision(*name); });
  if (arguments.has("--layer-precision")) options.layer_precisions.clear();
  for (const std::string& text : arguments.all("--layer-precision")) {
    options.layer_precisions.push_back(parse_option("--layer-precision", [&] { return parse_layer_precision(text); }));
  }
  options.kernels = choice_from<KernelSet>(arguments, "--kernels", kKernelSetNames).value_or(options.kernels);
  if (arguments.has("--shape")) options.import.shapes = shapes_from(arguments);
  read_port_types(arguments, "--input-type", options.input_types);
  read_port_types(arguments, "--output-type", options.output_types);
  return options;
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
  return {"--shape", "NAME=SHAPE", "An input's shape: x=8x3x224x224, or x=1..8..64x3x224x224 for min..typical..max",
          true};
}

Option plugin_option() {
  return {"--plugin", "FILE", "A custom operator: op.cu, OPERATOR=graph.onnx, or an ONNX file of functions", true};
}

std::vector<Option> build_options() {
  return in_group(
      "Building",
      {{"--device", "DEVICE", "cpu, cuda:N, a GPU's UUID or its PCI address (default: the first GPU)"},
       {"--precision", "TYPE", "fp32, tf32 (default), fp16, bf16, int8 or fp8"},
       {"--calibration", "PATH",
        "Samples to find 8-bit scales on: a folder of images or of .npz files, or one such file"},
       {"--samples", "N", "The most samples to take from there (default: 512)"},
       {"--calibration-cache", "FILE", "Take the 8-bit scales from a TensorRT calibration cache"},
       {"--timing-only", "", "Make the 8-bit scales up: the speed is right and the results are wrong"},
       {"--layer-precision", "PATTERN=TYPE",
        "Another precision for the nodes and tensors that match, such as '/head/*=fp32'", true},
       shape_option(),
       plugin_option(),
       {"--input-type", "[NAME=]TYPE", "Take uint8, fp16, bf16 or fp32 for one float input, or for all", true},
       {"--output-type", "[NAME=]TYPE", "Likewise for outputs; uint8 is rounded and clamped", true},
       {"--arch", "LIST", "The architectures, such as sm_80,sm_90a (default: the GPU's own)", true},
       {"--kernels", "SET", "best (default), portable (those of RTX cards) or generic (plain and slow)"},
       {"--strip", "", "Leave the model out of the engine, which then cannot rebuild itself"},
       {"--line-info", "FOLDER", "Give kernels line information, and write their sources there"},
       {"--cache-dir", "FOLDER", "Where kernels and timings are kept (default: ~/.cache/tenon)"},
       {"--read-only-cache", "", "Read the cache and add nothing to it"},
       {"--no-cache", "", "Neither read nor write the cache"}});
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
       {"--channel-order", "ORDER", "rgb, bgr or gray"},
       {"--scale", "NUMBER", "What each byte is multiplied by, such as 1/255"},
       {"--mean", "LIST", "What is then subtracted: one number, or one per channel"},
       {"--std", "LIST", "What that is divided by: one number, or one per channel"}});
}

std::vector<std::string> architectures_from(const Arguments& arguments) {
  std::vector<std::string> names;
  for (const std::string& list : arguments.all("--arch")) {
    for (const std::string_view name : split(list, ",")) {
      if (!is_architecture(name)) wrong_usage("--arch takes names such as sm_80,sm_90a, not {}", quote(name));
      if (std::ranges::find(names, name) == names.end()) names.emplace_back(name);
    }
  }
  return names;
}

void check_values(const Arguments& arguments) {
  architectures_from(arguments);
  array_paths(arguments);
  image_flags(arguments);
  if (arguments.has("--no-cache") && arguments.has("--cache-dir"))
    wrong_usage("give --cache-dir or --no-cache, not both");
  options_from(arguments, {});
}

Shapes shapes_from(const Arguments& arguments) {
  Shapes shapes;
  for (const auto& entry : named_values(arguments, "--shape", "x=8x3x224x224", true)) {
    shapes[entry.first] = parse_option("--shape", [&] { return parse_shape_range(entry.second); });
  }
  return shapes;
}

std::optional<int> device_from(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.get("--device");
  if (name == "cpu" || (!name && !has_gpu())) return std::nullopt;
  return name ? parse_option("--device", [&] { return find_device(*name); }) : 0;
}

ModelFile with_plugins(const Arguments& arguments, ModelFile file) {
  if (!arguments.has("--plugin")) return file;
  if (file.engine) {
    wrong_usage("{} is an engine, which holds its plugins. To change one, build it again from the ONNX model.",
                quote(file.engine->name()));
  }
  return {.model = with_plugin_files(file.source(), arguments.all("--plugin"))};
}

BuildRequest build_request(const Arguments& arguments, const ModelFile& file) {
  const bool can_rebuild = file.engine && file.engine->has_source();
  return {.options = options_from(arguments, can_rebuild ? saved_build_options(*file.engine) : BuildOptions()),
          .environment = {.device = device_from(arguments),
                          .architectures = architectures_from(arguments),
                          .cache_folder = arguments.has("--no-cache")
                                              ? ""
                                              : arguments.get("--cache-dir").value_or(default_cache_folder()),
                          .source_folder = arguments.get("--line-info").value_or(""),
                          .read_only_cache = arguments.has("--read-only-cache"),
                          .progress = Progress(),
                          .notice = notice}};
}

void refuse_settled_options(const Arguments& arguments, const ModelFile& file, std::string_view except) {
  for (const std::string option : {"--precision", "--layer-precision", "--shape", "--arch", "--kernels", "--strip",
                                   "--line-info", "--input-type", "--output-type"}) {
    if (!file.engine || !arguments.has(option) || option == except) continue;
    wrong_usage("{} is an engine, so {} was settled when it was built. Give the option to `tenon build`.",
                quote(file.engine->name()), option);
  }
}

BuildRequest run_request(const Arguments& arguments, const ModelFile& file, bool picks_shape) {
  refuse_settled_options(arguments, file, picks_shape ? "--shape" : "");
  BuildRequest request = build_request(arguments, file);
  if (file.engine && file.engine->has_source()) request.options = saved_build_options(*file.engine);
  if (request.environment.device) return request;
  if (!arguments.has("--device")) notice(format("running on the CPU: {}", why_no_gpu()));
  if (arguments.has("--precision") && request.options.precision != Precision::kFp32) {
    notice("the CPU computes in the model's own types, whatever --precision says");
  }
  if (arguments.has("--layer-precision")) notice("--layer-precision has no effect on the CPU");
  return request;
}

TensorMap read_inputs(const Arguments& arguments) {
  TensorMap inputs = arguments.has("--inputs") ? read_npz(*arguments.get("--inputs")) : TensorMap();
  for (const auto& [name, path] : array_paths(arguments)) inputs[name] = read_array(path);
  return inputs;
}

ImageOptions image_options_from(const Arguments& arguments) {
  ImageOptions options{image_flags(arguments), arguments.all("--preprocess")};
  if (const auto path = arguments.get("--labels")) options.flags.labels = read_labels(*path);
  return options;
}

void check_not_an_input(const std::string& path, const Arguments& arguments, const ModelFile& file,
                        std::vector<std::string> inputs) {
  std::ranges::move(file.model ? files_of(*file.model) : std::vector{file.engine->name()}, std::back_inserter(inputs));
  for (const char* option : {"--inputs", "--calibration", "--calibration-cache", "--preprocess", "--labels"}) {
    for (const std::string& input : arguments.all(option)) inputs.push_back(input);
  }
  for (const auto& [name, input] : array_paths(arguments)) inputs.push_back(input);
  for (const std::string& entry : arguments.all("--plugin")) inputs.push_back(plugin_path(entry));
  check_not_among(path, inputs);
}

}  // namespace tenon::cli
