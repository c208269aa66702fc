// What decides an engine's results: as values, as the command line spells them, and as an engine saves them.
#pragma once

#include <array>
#include <set>

#include "base/precision.h"
#include "engine/engine_file.h"
#include "kernels/gpus/target.h"
#include "onnx/import.h"

namespace tenon {

/// By the name of an input or an output. The empty name stands for all others that hold floats.
using PortTypes = std::map<std::string, DType>;
using ShapeRanges = decltype(ImportOptions::shapes);

/// Saved in the engine, so that it can rebuild itself. A new option is a field here and a row of `for_each_option`,
/// from which saving it, showing it in `inspect`, and its precedence over what an engine saved all follow.
struct BuildOptions {
  ImportOptions import;
  Precision precision = Precision::kTf32;
  KernelSet kernels = KernelSet::kBest;
  std::vector<LayerPrecision> layer_precisions;
  PortTypes input_types;
  PortTypes output_types;
  /// The model's nodes that a check or an overflow has shown to need float32. No user gives these.
  std::set<std::string> widened;
};

/// Calls `visit(name, field...)` with that field of each of `options`. Engines hold the names, so they never change.
template <class Visit, class... Options>
void for_each_option(Visit visit, Options&... options) {
  visit("precision", options.precision...);
  visit("kernels", options.kernels...);
  visit("shapes", options.import.shapes...);
  visit("max_sizes", options.import.max_sizes...);
  visit("layer_precisions", options.layer_precisions...);
  visit("input_types", options.input_types...);
  visit("output_types", options.output_types...);
  visit("widened", options.widened...);
}

/// The build options that a user gave, as distinct from those left as they were.
class GivenBuildOptions {
 public:
  /// The field, to be assigned or added to. From now on it counts as given.
  template <class T>
  T& give(T BuildOptions::* field) {
    return mark(values_.*field);
  }
  template <class T>
  T& give(T ImportOptions::* field) {
    return mark(values_.import.*field);
  }
  void forget(const std::string& name) { names_.erase(name); }

  const std::set<std::string>& names() const { return names_; }
  /// With `base`'s value for each that was not given.
  BuildOptions over(BuildOptions base = {}) const;

 private:
  template <class T>
  T& mark(T& field) {
    for_each_option(
        [&](const char* name, const auto& each) {
          if (static_cast<const void*>(&each) == &field) names_.insert(name);
        },
        values_);
    return field;
  }

  BuildOptions values_;
  std::set<std::string> names_;
};

/// The topic of an engine's settings that holds its BuildOptions.
constexpr std::string_view kBuildTopic = "build";

/// In the order of KernelSet.
constexpr std::array<std::string_view, 3> kKernelSetNames = {"best", "portable", "generic"};

// These throw kInvalidArgument.

/// From one size, the least and the most, or the least, the typical and the most. With two, the most is typical.
DimRange range_of(std::span<const int64_t> sizes);
/// Reads "8x3x224x224", "1..64x3x224x224" or "1..8..64x3x224x224".
std::vector<DimRange> parse_shape_range(std::string_view text);
Precision parse_precision(std::string_view name);
KernelSet parse_kernel_set(std::string_view name);
LayerPrecision layer_precision(std::string_view pattern, std::string_view precision);
/// Reads "PATTERN=TYPE".
LayerPrecision parse_layer_precision(std::string_view text);
/// `size`, if it can be a bound.
int64_t checked_max_size(int64_t size);
/// Reads "N" or "NODE=N".
void add_max_size(MaxSizes& sizes, std::string_view text);

std::string format_shape_range(const std::vector<DimRange>& shape);

/// JSON.
std::string save_build_options(const BuildOptions& options);
/// Throws kInvalidFile.
BuildOptions saved_build_options(const EngineFile& engine);
/// From the settings of the engine that messages call `engine_name`.
BuildOptions saved_build_options(std::map<std::string, std::string> settings, const std::string& engine_name);

struct OptionText {
  std::string name;
  std::string value;
  friend bool operator==(const OptionText&, const OptionText&) = default;
};
/// Those that an engine saves and that say anything, for people.
std::vector<OptionText> describe_build_options(const BuildOptions& options);

}  // namespace tenon
