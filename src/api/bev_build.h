// One BEVFusion network on its way from a folder of models to plans.
#pragma once

#include "api/bevfusion.h"
#include "perception/bev/precision_check.h"
#include "runtime/faults.h"

namespace tenon {

class BevBuild {
 public:
  /// Imports the models. The request has BEVFusion's own default precision if `has_usual_precision`.
  BevBuild(BevSources sources, const BevSettings& settings, const BevBuildOptions& build, BuildRequest request,
           bool has_usual_precision);

  BevFusion on_cpu() const;
  /// Widens what a frame shows to need it, unless the request forbids that. `probe` may be empty.
  void check(const BevProbe& probe);
  EngineContents compile() const;
  /// Widens what the frame overflowed, and says so. False if that is no cure.
  bool widen(const Overflow& overflow, const BevFrame& frame);

 private:
  std::string key_of_verdict() const;

  BevSources sources_;
  BuildRequest request_;
  bool has_usual_precision_;
  BevModels models_;
  BevAssemblyOptions options_;
  CheckRecord record_;
};

std::array<const SourceModel*, 5> models_of(const BevSources& sources);

}  // namespace tenon
