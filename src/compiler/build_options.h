// Build options as text: as the command line spells them, and as an engine saves them.
#pragma once

#include <array>

#include "compiler/compiler.h"

namespace tenon {

/// The topic of an engine's settings that holds its BuildOptions.
constexpr std::string_view kBuildTopic = "build";

/// In the order of KernelSet.
constexpr std::array<std::string_view, 3> kKernelSetNames = {"best", "portable", "generic"};

/// Reads "8x3x224x224", "1..64x3x224x224" or "1..8..64x3x224x224". With no typical size given, it is the largest.
/// Throws kInvalidArgument.
std::vector<DimRange> parse_shape_range(std::string_view text);
std::string format_shape_range(const std::vector<DimRange>& shape);

/// Throws kInvalidArgument.
Precision parse_precision(std::string_view name);
/// Reads "PATTERN=TYPE". Throws kInvalidArgument.
LayerPrecision parse_layer_precision(std::string_view text);

/// JSON. `options.import.known_inputs` is not saved.
std::string save_build_options(const BuildOptions& options);
/// Throws kInvalidFile.
BuildOptions saved_build_options(const EngineFile& engine);

}  // namespace tenon
