// trtexec's command line, as values.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace tenon::trtexec {

/// "name:value" pairs in the order given. A name may hold one '*'.
template <class Value>
using Named = std::vector<std::pair<std::string, Value>>;
using ShapeList = Named<std::vector<int64_t>>;

struct ShapeProfile {
  ShapeList min, opt, max;
};

struct IoFormat {
  std::string type;  ///< trtexec's name. Empty keeps the model's.
};

struct RunOptions {
  double warm_up_ms = 200;
  double duration_s = 3;  ///< -1 never ends.
  int iterations = 10;
  int streams = 1;
  bool threads = false;
  bool transfers = true;
  bool spin_wait = true;
  double sleep_ms = 0;
  double idle_ms = 0;
};

struct Options {
  std::set<std::string, std::less<>> given;  ///< The flags' names, without dashes.
  std::vector<std::string> notes;            ///< On flags that change nothing.

  std::string onnx, load_engine, save_engine, calibration_cache;
  std::vector<std::string> plugins, architectures;
  std::map<int, ShapeProfile> profiles;
  std::map<std::string, int64_t> max_sizes;
  std::string precision_constraints = "none";
  Named<std::string> layer_precisions;
  std::vector<IoFormat> input_formats, output_formats;
  std::string sparsity = "disable";
  std::string hardware_compatibility = "none";
  bool branches = true;

  int device = 0;
  int profile_to_run = 0;
  ShapeList shapes;
  Named<std::string> input_files;
  RunOptions run;
  int runs_per_average = 10;
  std::vector<double> percentiles = {90, 95, 99};
  std::string export_times, export_profile, export_layer_info, export_output;

  bool has(std::string_view flag) const { return given.contains(flag); }
};

/// Throws kInvalidArgument for a flag that is unknown or malformed, and kUnsupported for one that Tenon cannot honour.
/// Opens no file.
Options parse_options(std::span<const std::string> words);

std::string help_text();

/// Where a run tells what it did, and what it did differently.
struct Log {
  std::function<void(std::string_view)> info, warning;
};

}  // namespace tenon::trtexec
