// The stages of BEVFusion that come from no model. They compute in float32, and store the types that they are given.
#pragma once

#include "ir/builder.h"
#include "perception/bev/stage.h"

namespace tenon {

/// frames -> img
StageGraph preprocess_stage(const BevDescription& network, DType dtype);

/// points, point_count, projections -> depth: in each pixel, that of the nearest point, or zero.
StageGraph depth_stage(const BevDescription& network, DType dtype);

/// camera_feature, camera_depth_weights, pool_terms, pool_runs -> feat_in
StageGraph pool_stage(const BevDescription& network, const StageGraph& camera, DType dtype);

/// The head's six outputs -> boxes
StageGraph decode_stage(const BevDescription& network, const StageGraph& head);

/// Makes one of the whole network's inputs an input of a stage.
ValueId add_network_input(Builder& builder, const BevDescription& network, BevInput input);

}  // namespace tenon
