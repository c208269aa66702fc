// The options that several commands share.
#pragma once

#include "command.h"
#include "compiler/build.h"
#include "tasks/classify.h"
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

std::vector<std::string> architectures_from(const Arguments& arguments);

using Shapes = std::map<std::string, std::vector<DimRange>>;
Shapes shapes_from(const Arguments& arguments);

/// The GPU that --device names or else the first; nothing for the CPU, and nothing where there is no GPU.
std::optional<int> device_from(const Arguments& arguments);

/// The file's model with the plugins that the options name. Throws UsageError if there are any, and it is an engine.
ModelFile with_plugins(const Arguments& arguments, ModelFile file);

/// `with_plugins`; and if the options give scales for --precision int8 or fp8, the Q/DQ model that they make of it.
ModelFile prepared_model(const Arguments& arguments, ModelFile file);

/// The build options given, over those that an engine saved.
BuildRequest build_request(const Arguments& arguments, const ModelFile& file);

/// An engine's options are fixed, so giving one is wrong usage. `except` is one that picks among what it holds.
void refuse_settled_options(const Arguments& arguments, const ModelFile& file, std::string_view except = "");

/// For a command that runs the file. It refuses settled options, and announces falling back to the CPU.
BuildRequest run_request(const Arguments& arguments, const ModelFile& file, bool picks_shape = false);

TensorMap read_inputs(const Arguments& arguments);
ImageOptions image_options_from(const Arguments& arguments);

/// Throws if writing `path` would replace a file that the shared options name, or one of `inputs`.
void check_not_an_input(const std::string& path, const Arguments& arguments, const ModelFile& file,
                        std::vector<std::string> inputs = {});

}  // namespace tenon::cli
