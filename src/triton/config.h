// A model's configuration, in the JSON that Triton makes of config.pbtxt.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "hosts/text_options.h"
#include "triton/interface.h"

namespace tenon::triton {

/// The parameter in which Ultralytics' client looks for the task and the classes.
constexpr std::string_view kMetadataParameter = "metadata";

/// Its parameters, less those that are for Triton or for clients.
TextOptions options_in(const nlohmann::json& config);

/// Nothing if the configuration leaves that to Tenon. Zero looks the same as none, and counts if inputs are listed.
std::optional<int64_t> max_batch_in(const nlohmann::json& config);

/// Adds the ports that it lacks, the largest batch and dynamic batching. Throws kInvalidArgument for a port that is
/// listed and is not the model's.
void complete_config(nlohmann::json& config, const Interface& interface);

}  // namespace tenon::triton
