// The options that several commands share.
#pragma once

#include "api/job.h"
#include "command.h"
#include "perception/classify.h"
#include "values.h"

namespace tenon::cli {

/// The options, to be listed in the help under that heading.
std::vector<Option> in_group(const std::string& group, std::vector<Option> options);

Option file_option();
Option json_option();
Option shape_option();
Option plugin_option();
std::vector<Option> build_options();
/// Only these of them.
std::vector<Option> build_options(std::initializer_list<std::string_view> names);
std::vector<Option> input_options();
std::vector<Option> image_options();

/// Throws UsageError for a value of those options that is wrong in itself. Opens nothing.
void check_values(const Arguments& arguments);

ShapeRanges shapes_from(const Arguments& arguments);

/// What the flags of `build_options` say. Opens nothing.
EngineOptions build_flags_from(const Arguments& arguments);
/// The same, with those of a classifier and a detector.
EngineOptions options_from(const Arguments& arguments);

/// `make`, which also says if a precision that was asked for has no effect.
BuildJob run_job(const ModelFile& file, const EngineOptions& options, decltype(job_to_run) make = job_to_run);

TensorMap read_inputs(const Arguments& arguments);
ImageOptions image_options_from(const Arguments& arguments);

/// Throws if writing `path` would replace a file that the shared options name, or one of `inputs`.
void check_not_an_input(const std::string& path, const Arguments& arguments, const ModelFile& file,
                        std::vector<std::string> inputs = {});

}  // namespace tenon::cli
