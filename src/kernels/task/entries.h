// What each family's folder gives to its row of the table in families.cpp, where `Family` says what they do.
#pragma once

#include "kernels/gpus/cost_model.h"
#include "kernels/task/candidate.h"

namespace tenon {

using OfferForTask = void(const Task&, const Target&, Candidates&);
using OfferForGroup = void(const Group&, const Target&, Candidates&);
using FormsOfTask = std::vector<OperandForm>(const Task&, const Target&);
using CutIntoSubtasks = std::vector<Task>(Task, const Target&, const Allocate&);

// product/
OfferForTask add_direct_product, add_depthwise, add_stem_mma, add_gemm_wgmma, add_gemm_mma, add_halo_mma,
    add_two_four_products;
OfferForTask add_halo_wgmma;
OfferForGroup add_thin_mma;
FormsOfTask gemm_forms;

// chain/
OfferForGroup add_chain, add_normed_product, add_pooled_stem, add_projected_attention, add_separable;
OfferForGroup add_halo_chain, add_normed_depthwise;
OfferForGroup add_squeeze;
OfferForGroup add_pool_cascade, add_pooled_patches;
OfferForGroup add_summed_softmax;
OfferForGroup add_mapped_product;
OfferForGroup add_mapped_stem, add_second_output;

// attention/
OfferForTask add_attention, add_attention_few;
OfferForGroup add_attention_ring, add_attention_wgmma, add_attention_mma;
FormsOfTask attention_forms;
CutIntoSubtasks attention_subtasks;

// recurrent/
OfferForTask add_recur;

// rows/
OfferForTask add_moments, add_reduce, add_rows;
CutIntoSubtasks norm_subtasks;

// ordering/
OfferForTask add_scan, add_sort, add_scatter;
CutIntoSubtasks scan_subtasks, sort_subtasks, scatter_subtasks;

// pointwise/
OfferForTask add_map, add_map_turns, add_transpose, add_pool, add_resample;

// lidar/
OfferForTask add_sites, add_neighbour_product, add_sum_runs;
FormsOfTask neighbour_product_forms, sum_runs_forms;
CutIntoSubtasks site_subtasks;

// detection/
OfferForTask add_suppress, add_pool_regions;
FormsOfTask pool_regions_forms;

// plugin/
OfferForTask add_plugin;
CutIntoSubtasks plugin_subtasks;

}  // namespace tenon
