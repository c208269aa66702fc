// Where an engine's 8-bit scales came from. With made-up ones it is as fast as a real engine, and its results mean
// nothing.
#pragma once

#include "engine/engine_file.h"

namespace tenon {

/// The topic of an engine's settings that says so: "samples", "cache", kModelsOwnScales or kPlaceholderScales.
constexpr std::string_view kScalesTopic = "scales";
constexpr std::string_view kModelsOwnScales = "model";  ///< Also if it has none.
constexpr std::string_view kPlaceholderScales = "placeholders";

enum class Scales : uint8_t {
  kReal,  ///< Or there are none.
  kMadeUp,
  kUnrecorded,  ///< It is stripped, has 8-bit layers, and is of the first release, which did not save the topic.
};

Scales scales_of(const SourceModel& model);
Scales scales_of(const EngineFile& engine);

/// Throws kInvalidArgument. `how_to_time` is the caller's spelling of the way to take the file all the same.
[[noreturn]] void refuse_made_up_scales(const std::string& name, std::string_view how_to_time);

}  // namespace tenon
