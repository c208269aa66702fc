#include "output_files.h"

#include <algorithm>

#include "io/numpy_file.h"
#include "io/tensor_file.h"
#include "pipeline/output_paths.h"
#include "values.h"

namespace tenon::cli {

std::vector<Option> output_options() {
  return {{"--outputs", "FILE.npz", "Where the outputs go"},
          {"--output", "NAME=FILE.tensor", "One output, as a .tensor file", true}};
}

OutputFiles::OutputFiles(const Arguments& arguments)
    : paths_(named_values(arguments, "--output", "y=file.tensor", false)) {
  std::vector<std::string> taken = {arguments.get("--outputs").value_or("")};
  for (const auto& [name, path] : paths_) {
    if (!path.ends_with(".tensor"))
      wrong_usage("--output writes .tensor files, not {}. For NumPy, give --outputs FILE.npz.", quote(path));
    for (const std::string& other : taken)
      if (is_same_place(path, other)) wrong_usage("two outputs would go to {}", quote(path));
    taken.push_back(path);
  }
}

void OutputFiles::open(const Arguments& arguments, const ModelFile& file) {
  if (const auto path = arguments.get("--outputs")) {
    check_not_an_input(*path, arguments, file);
    archive_.emplace(*path);
  }
  for (const auto& [name, path] : paths_) {
    check_not_an_input(path, arguments, file);
    tensors_.try_emplace(name, path);
  }
}

void OutputFiles::check_names(const std::vector<Port>& outputs) const {
  for (const auto& [name, path] : paths_) {
    if (std::ranges::count(outputs, name, &Port::name) > 0) continue;
    fail(ErrorCode::kInvalidArgument, "there is no output {}. The outputs are {}.", quote(name),
         join(outputs, ", ", [](const Port& port) { return quote(port.name); }));
  }
}

void OutputFiles::write(const TensorMap& outputs) {
  for (auto& [name, file] : tensors_) write_tensor_file(outputs.at(name), file);
  if (archive_) {
    write_npz(outputs, *archive_);
    archive_->commit();
  }
  for (auto& [name, file] : tensors_) file.commit();
}

}  // namespace tenon::cli
