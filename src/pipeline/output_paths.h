// Where results may be written.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/source_model.h"

namespace tenon {

/// The model's own path, and those of its external data.
std::vector<std::string> files_of(const SourceModel& model);

/// Whether both exist and are one file, by whatever links.
bool is_same_file(const std::string& a, const std::string& b);
/// Whether they are one file, or would be once they were written.
bool is_same_place(const std::string& a, const std::string& b);

/// Throws kInvalidArgument if writing `output` would replace one of `inputs`.
void check_not_among(const std::string& output, std::span<const std::string> inputs);

/// With its parents, unless it is there. Throws kIo, or kInvalidArgument for a camera's address.
void make_output_folder(const std::string& path);

}  // namespace tenon
