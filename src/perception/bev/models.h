// BEVFusion's five models, as they are imported.
#pragma once

#include "base/source_model.h"
#include "perception/bev/stage.h"

namespace tenon {

struct BevSources {
  SourceModel lidar, camera, vtransform, fuser, head;

  /// Throws kInvalidFile, naming all that the folder lacks.
  static BevSources read(const std::string& folder);
};

struct BevModels {
  BevDescription network;  ///< Without its stages.
  StageGraph lidar, camera, vtransform, fuser, head;
  std::vector<std::string> notices;
};

/// Throws unless the models fit one another and the settings. With `keep_stages`, they give their inner tensors too.
BevModels import_bev_models(const BevSources& sources, const BevSettings& settings, bool keep_stages);

}  // namespace tenon
