// Two builds of one model fuse its nodes differently, so they are compared in groups that hold the same nodes.
#pragma once

#include "report/survey.h"

namespace tenon::report {

struct ComparedLayer {
  std::string name;
  std::vector<std::string> nodes;
  std::optional<double> us;
};

/// Either list may be empty, where one side has a copy or a reformat that the other lacks.
struct LayerGroup {
  std::vector<int> first, second;
};

struct Comparison {
  std::string name;  ///< Of the second side.
  std::vector<ComparedLayer> layers;
  std::vector<LayerGroup> groups;  ///< Each layer of each side is in one.
};

Comparison compare_engines(const Survey& first, const Survey& second);

/// `text` is what trtexec's --exportProfile wrote. Throws kInvalidFile.
Comparison compare_with_profile(const Program& first, std::string_view text, const std::string& name);

}  // namespace tenon::report
