// --outputs and --output: where a network's outputs are saved.
#pragma once

#include "options.h"

namespace tenon::cli {

std::vector<Option> output_options();

class OutputFiles {
 public:
  /// Throws UsageError for a wrong value. Opens nothing.
  explicit OutputFiles(const Arguments& arguments);

  /// Before the work, so that a path that cannot be written costs none.
  void open(const Arguments& arguments, const ModelFile& file);
  void check_names(const std::vector<Port>& outputs) const;
  void write(const TensorMap& outputs);

 private:
  std::map<std::string, std::string> paths_;
  std::map<std::string, AtomicFile> tensors_;
  std::optional<AtomicFile> archive_;
};

}  // namespace tenon::cli
