#include "trtexec/options.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/build_options.h"
#include "io/text.h"
#include "trtexec/foreign_flags.h"
#include "trtexec/values.h"

namespace tenon::trtexec {
namespace {

using Text = std::string_view;

constexpr int kMostRuns = 100'000'000, kMostStreams = 256, kMostProfiles = 1000;
constexpr double kLongestMs = 1e9;

struct Reading : Options {
  int profile = 0;  ///< The one that shape flags belong to.
};

struct Flag {
  Text names;  ///< With spaces between. The first is the one that `Options::given` records.
  Text value;  ///< What the help calls it. Empty for a switch.
  Text help;
  void (*read)(Reading&, Text) = nullptr;
};

template <class List>
void append(List& list, const List& more) {
  list.insert(list.end(), more.begin(), more.end());
}

void read_plugins(Reading& o, Text path) {
  const Text file = path.substr(path.rfind('/') + 1);
  if (file.find("nvinfer_plugin") != Text::npos) {
    o.notes.push_back(format("{} is not loaded: Tenon has EfficientNMS_TRT built in", quote(file)));
  } else if (file.ends_with(".so") || file.find(".so.") != Text::npos || file.ends_with(".dll")) {
    fail(ErrorCode::kUnsupported,
         "a TensorRT plugin library cannot be loaded. Give the kernel's source, as in --plugins=op.cu; see "
         "docs/models.md");
  } else {
    o.plugins.emplace_back(path);
  }
}

void read_batch(Reading& o, Text text) {
  if (parse_count(text, 0, INT32_MAX) > 1)
    fail(ErrorCode::kUnsupported, "the batch is part of the shapes. Give it as in --shapes=input:8x3x224x224");
  o.notes.emplace_back("--batch and --maxBatch have no effect: the batch is part of the shapes");
}

void read_percentiles(Reading& o, Text text) {
  o.percentiles.clear();
  for (const Text part : split(text, ",")) o.percentiles.push_back(parse_amount(part, 0, 100));
}

void read_architectures(Reading& o, Text text) {
  for (const Text name : split(text, ",")) o.architectures.emplace_back(name);
}

constexpr Flag kFlags[] = {
    {"onnx", "FILE", "The model", [](Reading& o, Text v) { o.onnx = v; }},
    {"loadEngine", "FILE", "Run this engine, in place of building one", [](Reading& o, Text v) { o.load_engine = v; }},
    {"saveEngine", "FILE", "Write the engine", [](Reading& o, Text v) { o.save_engine = v; }},
    {"fp16", "", "Allow fp16"},
    {"bf16", "", "Allow bf16"},
    {"int8", "", "Allow int8; without Q/DQ nodes or --calib, the engine is fit for timing only"},
    {"fp8", "", "Allow fp8, for a model with Q/DQ nodes"},
    {"best", "", "--fp16 and --int8"},
    {"noTF32", "", "Multiply float32 exactly"},
    {"noCheck no-check", "", "As `tenon build --no-check`: do not check the precision, nor widen layers"},
    {"maxSize max-size", "[NODE=]N", "As `tenon build --max-size`: the bound of sizes from data; repeatable",
     [](Reading& o, Text v) { add_max_size(o.max_sizes, v); }},
    {"trustPlugins trust-plugins", "", "As `tenon build --trust-plugins`: take a model that holds CUDA source"},
    {"stronglyTyped", "", "Keep the model's own types"},
    {"calib", "FILE", "A TensorRT calibration cache", [](Reading& o, Text v) { o.calibration_cache = v; }},
    {"minShapes", "SHAPES", "The least shapes, as in a:1x3x224x224,b:1x8",
     [](Reading& o, Text v) { append(o.profiles[o.profile].min, parse_shapes(v)); }},
    {"optShapes", "SHAPES", "The shapes to tune for",
     [](Reading& o, Text v) { append(o.profiles[o.profile].opt, parse_shapes(v)); }},
    {"maxShapes", "SHAPES", "The greatest shapes",
     [](Reading& o, Text v) { append(o.profiles[o.profile].max, parse_shapes(v)); }},
    {"profile", "N", "The shapes after it are profile N's; the engine covers all profiles",
     [](Reading& o, Text v) { o.profile = parse_count(v, 0, kMostProfiles); }},
    {"precisionConstraints", "none|prefer|obey", "Whether the next two are ignored, tried or required",
     [](Reading& o, Text v) { o.precision_constraints = parse_choice(v, {"none", "prefer", "obey"}); }},
    {"layerPrecisions", "NODE:TYPE,...", "The precision of nodes; a name may hold a *",
     [](Reading& o, Text v) { append(o.layer_precisions, parse_layer_types(v)); }},
    {"layerOutputTypes", "NODE:TYPE,...", "The same, since a layer stores its result in its precision",
     [](Reading& o, Text v) { append(o.layer_precisions, parse_layer_types(v)); }},
    {"inputIOFormats", "TYPE:chw,...", "The inputs' types: one for all, or one each",
     [](Reading& o, Text v) { o.input_formats = parse_io_formats(v); }},
    {"outputIOFormats", "TYPE:chw,...", "The outputs' types",
     [](Reading& o, Text v) { o.output_formats = parse_io_formats(v); }},
    {"sparsity", "disable|enable|force", "force prunes the weights to 2:4",
     [](Reading& o, Text v) { o.sparsity = parse_choice(v, {"disable", "enable", "force"}); }},
    {"hardwareCompatibilityLevel", "LEVEL", "ampere+ adds a plan that runs on sm_80 and later",
     [](Reading& o, Text v) {
       o.hardware_compatibility = parse_choice(v, {"none", "ampere+", "sameComputeCapability"});
     }},
    {"plugins staticPlugins dynamicPlugins", "FILE", "As `tenon build --plugin`; repeatable", read_plugins},
    {"maxAuxStreams", "N", "0 runs no kernels side by side",
     [](Reading& o, Text v) { o.branches = parse_count(v, -1, INT32_MAX) != 0; }},
    {"noBuilderCache noCompilationCache", "", "Neither read nor write Tenon's cache"},
    {"arch", "LIST", "Tenon's own: the architectures to build for, such as sm_80,sm_90a", read_architectures},
    {"skipInference buildOnly", "", "Build, and stop"},
    {"dryRun", "", "Check the flags, and stop"},
    {"device", "N", "The GPU", [](Reading& o, Text v) { o.device = parse_count(v, 0, INT32_MAX); }},
    {"shapes", "SHAPES", "The shapes to run, and without others those to build for",
     [](Reading& o, Text v) { append(o.shapes, parse_shapes(v)); }},
    {"useProfile", "N", "Run this profile's shapes",
     [](Reading& o, Text v) { o.profile_to_run = parse_count(v, 0, kMostProfiles); }},
    {"loadInputs", "NAME:FILE,...", "Raw elements, in place of random ones",
     [](Reading& o, Text v) { append(o.input_files, parse_pairs(v)); }},
    {"warmUp", "MS", "Run this long before measuring (200)",
     [](Reading& o, Text v) { o.run.warm_up_ms = parse_amount(v, 0, kLongestMs); }},
    {"duration", "SECONDS", "Measure at least this long (3); -1 never stops",
     [](Reading& o, Text v) { o.run.duration_s = parse_number(v) == -1 ? -1 : parse_amount(v, 0, kLongestMs / 1000); }},
    {"iterations", "N", "Measure at least this many runs (10)",
     [](Reading& o, Text v) { o.run.iterations = std::max(1, parse_count(v, 0, kMostRuns)); }},
    {"infStreams streams", "N", "Contexts that run side by side",
     [](Reading& o, Text v) { o.run.streams = parse_count(v, 1, kMostStreams); }},
    {"threads", "", "A host thread for each", [](Reading& o, Text) { o.run.threads = true; }},
    {"noDataTransfers", "", "Copy no inputs or outputs", [](Reading& o, Text) { o.run.transfers = false; }},
    {"includeDataTransfers", "", "Copy them, as by default", [](Reading& o, Text) { o.run.transfers = true; }},
    {"noSpinWait", "", "Sleep while the GPU works", [](Reading& o, Text) { o.run.spin_wait = false; }},
    {"useSpinWait", "", "Poll, as by default", [](Reading& o, Text) { o.run.spin_wait = true; }},
    {"noCudaGraph", "", "Launch the kernels one by one"},
    {"sleepTime", "MS", "Wait before the first run",
     [](Reading& o, Text v) { o.run.sleep_ms = parse_amount(v, 0, kLongestMs); }},
    {"idleTime", "MS", "Wait between runs", [](Reading& o, Text v) { o.run.idle_ms = parse_amount(v, 0, kLongestMs); }},
    {"avgRuns", "N", "Runs for each line of averages (10)",
     [](Reading& o, Text v) { o.runs_per_average = parse_count(v, 1, kMostRuns); }},
    {"percentile", "P,...", "The percentiles to print (90,95,99)", read_percentiles},
    {"dumpProfile", "", "Print each layer's time"},
    {"dumpLayerInfo", "", "Print the layers"},
    {"dumpOutput", "", "Print the outputs"},
    {"exportTimes", "FILE", "Each run's times, as JSON", [](Reading& o, Text v) { o.export_times = v; }},
    {"exportProfile", "FILE", "Each layer's time, as JSON", [](Reading& o, Text v) { o.export_profile = v; }},
    {"exportLayerInfo", "FILE", "The layers, as JSON", [](Reading& o, Text v) { o.export_layer_info = v; }},
    {"exportOutput", "FILE", "The outputs, as JSON", [](Reading& o, Text v) { o.export_output = v; }},
    {"verbose", "", "Also log the build's progress"},
    {"help", "", "Print this"},
    {"batch maxBatch", "N", "Only 1, since the batch is part of the shapes", read_batch},
    {"useDLACore", "N", "Only with --allowGPUFallback, since Tenon has no DLA",
     [](Reading& o, Text v) {
       if (parse_count(v, -1, INT32_MAX) < 0) o.given.erase("useDLACore");
     }},
};

bool is_among(Text name, Text names) { return std::ranges::count(split(names, " "), name) > 0; }

[[noreturn]] void fail_unknown(Text word, Text name) {
  if (!word.starts_with('-'))
    fail(ErrorCode::kInvalidArgument, "{} is not an option. A value follows '=', as in --onnx=model.onnx", quote(word));
  for (const Flag& flag : kFlags)
    for (const Text known : split(flag.names, " "))
      if (lower_case(known) == lower_case(name))
        fail(ErrorCode::kInvalidArgument, "Unknown option: {}. Write it as --{}", quote(word), known);
  fail(ErrorCode::kInvalidArgument, "Unknown option: {}. --help lists the options", quote(word));
}

void read_word(Reading& options, Text word) {
  const size_t equals = word.find('=');
  const Text head = word.substr(0, equals), value = equals == Text::npos ? Text() : word.substr(equals + 1);
  const Text name = head.substr(std::min(head.find_first_not_of('-'), head.size()));
  if (head.size() != name.size() + 2) fail_unknown(word, name);
  for (const ForeignFlags& flags : foreign_flags()) {
    if (!is_among(name, flags.names)) continue;
    if (flags.is_refused) fail(ErrorCode::kUnsupported, "{} cannot be honoured: {}", head, flags.reason);
    if (options.given.emplace(name).second) options.notes.push_back(format("{} has no effect: {}", head, flags.reason));
    return;
  }
  const Flag* flag = std::ranges::find_if(kFlags, [&](const Flag& known) { return is_among(name, known.names); });
  if (flag == std::end(kFlags)) fail_unknown(word, name);
  if (flag->value.empty() && equals != Text::npos) fail(ErrorCode::kInvalidArgument, "{} takes no value", head);
  if (!flag->value.empty() && value.empty())
    fail(ErrorCode::kInvalidArgument, "{0} needs a value, with no space before it: {0}={1}", head, flag->value);
  options.given.emplace(flag->names.substr(0, flag->names.find(' ')));
  try {
    if (flag->read) flag->read(options, value);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", head, error.what());
  }
}

void check_together(Options& options) {
  if (options.onnx.empty() && options.load_engine.empty())
    fail(ErrorCode::kInvalidArgument, "give the model with --onnx=FILE, or an engine with --loadEngine=FILE");
  if (options.has("loadEngine") && options.has("saveEngine"))
    fail(ErrorCode::kInvalidArgument, "give --loadEngine or --saveEngine, not both");
  if (options.has("useDLACore") && !options.has("allowGPUFallback"))
    fail(ErrorCode::kUnsupported, "--useDLACore cannot be honoured: Tenon runs on the GPU alone. Leave it out");
  if (options.has("useDLACore"))
    options.notes.emplace_back("--useDLACore has no effect: all layers fall back to the GPU");
  if (options.has("sparsity") && options.sparsity == "disable")
    options.notes.emplace_back(
        "--sparsity=disable has no effect: weights that are 2:4 already get the quickest kernel");
  if (!options.has("loadEngine")) return;
  for (const Text name : split("onnx fp16 bf16 int8 fp8 best noTF32 stronglyTyped calib minShapes optShapes maxShapes "
                               "layerPrecisions layerOutputTypes inputIOFormats outputIOFormats sparsity plugins arch "
                               "maxSize trustPlugins "
                               "hardwareCompatibilityLevel",
                               " ")) {
    if (options.has(name)) options.notes.push_back(format("--{} has no effect: the engine is built already", name));
  }
}

}  // namespace

Options parse_options(std::span<const std::string> words) {
  Reading options;
  if (words.empty() || std::ranges::count(words, "-h") + std::ranges::count(words, "--help") > 0) return {{"help"}};
  for (const std::string& word : words) read_word(options, word);
  check_together(options);
  return options;
}

std::string help_text() {
  std::string text = "Usage: tenon trtexec (--onnx=FILE | --loadEngine=FILE) [OPTIONS]\n\n";
  for (const Flag& flag : kFlags) {
    const std::string names = join(split(flag.names, " "), ", ", [](Text name) { return format("--{}", name); });
    text += format("  {:<41}  {}\n", flag.value.empty() ? names : format("{}={}", names, flag.value), flag.help);
  }
  for (const bool is_refused : {false, true}) {
    text += is_refused ? "\nRefused:\n" : "\nAccepted, with no effect:\n";
    for (const ForeignFlags& flags : foreign_flags())
      if (flags.is_refused == is_refused) text += format("  --{}\n", join(split(flags.names, " "), " --"));
  }
  return text;
}

}  // namespace tenon::trtexec
