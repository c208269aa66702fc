#pragma once

#include <string_view>

#include "engine/plan.h"

namespace tenon {

/// An NVTX range in the domain "Tenon", for as long as this lives. Without a tool that listens it costs one test.
class NamedRange {
 public:
  explicit NamedRange(std::string_view name);
  /// Named after the layer and the model's nodes in it.
  explicit NamedRange(const StepInfo& layer);
  NamedRange(const NamedRange&) = delete;
  NamedRange& operator=(const NamedRange&) = delete;
  ~NamedRange();
};

}  // namespace tenon
