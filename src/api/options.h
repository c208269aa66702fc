// The one value that says how a model becomes an engine and runs. The command line, trtexec, Python and
// tenon/compiler.h each fill it in from their own spelling, and hand it to api/job.h.
#pragma once

#include "api/option_error.h"
#include "compiler/build.h"
#include "perception/detection/stage.h"
#include "quantize/options.h"
#include "tenon/compiler.h"
#include "tenon/plugin.h"

namespace tenon {

constexpr int kUsualSamples = 512;
constexpr int kMostSamples = 1'000'000;

/// Where a float model gets its 8-bit scales: from one of the first three.
struct ScaleOptions {
  std::string calibration;  ///< Samples: a folder or a file.
  std::string calibration_cache;
  /// The results will not be used: scales may be made up, and a file with such scales may run.
  bool timing_only = false;
  std::optional<int> samples;  ///< The most to take; by default kUsualSamples.
  /// By default as the build's precision says, which must then have 8 bits.
  std::optional<QuantizeOptions> method;
};

struct EngineOptions {
  /// They take the place of those that an engine saved.
  GivenBuildOptions build;

  // What changes the model before it is built.
  std::vector<Plugin> plugins;
  std::vector<std::string> plugin_files;  ///< As `with_plugin_files` takes them.
  bool trust_plugins = false;             ///< The model itself may hold CUDA source.
  ScaleOptions scales;

  CheckOptions check;

  /// For a classifier or a detector.
  DetectorChoices stages;
  bool strip = false;

  /// "cpu", "cuda:N", a UUID or a PCI address. Empty for the first GPU, or the CPU if there is none.
  std::string device;
  /// All but its `device`, which follows from the one above.
  BuildEnvironment environment;

  // For running.
  bool allow_cpu = true;
  bool allow_rebuild = true;
  /// Whether an engine may be given the options that it was built with. A program that takes models and engines alike
  /// does that; a person who types one expects it to change something.
  bool allow_restating = true;
  std::optional<size_t> max_scratch_bytes;
  /// The caller knows that the model's open sizes vary, so that even the first build gives them ranges.
  bool sizes_will_change = false;
};

/// Turns the check of the precision on or off, as a user may.
void set_check(EngineOptions& options, bool is_wanted);

/// Throws OptionError for what is wrong whatever the file holds. Opens nothing.
void check_options(const EngineOptions& options);

/// The GPU's number, or nothing for the CPU. Throws OptionError for text that names no device, and kNoDevice.
std::optional<int> device_named(const std::string& name);

/// Sets one of kChoiceKeys, or a detector's "task", "layout" or "keypoints". Throws kInvalidArgument.
void set_image_setting(DetectorChoices& choices, std::string_view key, std::string_view text);

/// Throws kInvalidArgument unless a port can have that type.
DType checked_port_type(DType dtype);

/// From the C++ API's spelling. Throws kInvalidArgument for a wrong value.
EngineOptions engine_options(const CompileOptions& given);

}  // namespace tenon
