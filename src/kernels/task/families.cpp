#include "kernels/task/families.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

template <OfferForTask* kOffer>
void lone(const Group& group, const Target& target, Candidates& candidates) {
  kOffer(group.tasks.front(), target, candidates);
}

Family with_second_output(std::vector<bool (*)(const Op&)> members, bool taps = false) {
  return {.name = "second_output",
          .members = std::move(members),
          .offer = add_second_output,
          .branches = true,
          .shares_buffer = !taps,
          .taps = taps};
}

bool takes_alone(const Family& family, const Task& task) {
  return family.members.size() == 1 && family.members.front()(task.op);
}

bool has_branches(const Group& group) {
  for (const Task& task : group.tasks)
    for (const View& side : task.sides)
      if (group.is_inner(side)) return true;
  return !group.also_stored.empty();
}

bool is_fed_as(const Family& family, const Group& group) {
  const std::vector<View>& inputs = group.tasks.back().inputs;
  for (size_t member = 0; member < family.feeds.size(); ++member) {
    const size_t input = family.feeds[member];
    if (input >= inputs.size() || inputs[input].buffer != group.tasks[member].output.buffer) return false;
  }
  return true;
}

bool matches(const Family& family, const Group& group) {
  return std::ranges::equal(family.members, group.tasks, [](auto test, const Task& task) { return test(task.op); }) &&
         is_fed_as(family, group) && (family.branches || !has_branches(group)) && (family.joins || !group.joins);
}

}  // namespace

std::span<const Family> families() {
  constexpr auto kProduct = is_one_of<Conv, MatMul>;
  static const std::vector<bool (*)(const Op&)> kMasked = {is_one_of<Map>, is_one_of<Attention>};
  // Of equal estimates, the earlier row's wins.
  static const std::vector<Family> kFamilies = {
      {"direct_product", {kProduct}, lone<add_direct_product>},
      {"depthwise", {is_one_of<Conv>}, lone<add_depthwise>},
      {"stem_mma", {is_one_of<Conv>}, lone<add_stem_mma>},
      {"gemm_wgmma", {kProduct}, lone<add_gemm_wgmma>, gemm_forms},
      {.name = "gemm_mma",
       .members = {kProduct},
       .offer = lone<add_gemm_mma>,
       .forms = gemm_forms,
       .yields_to = "gemm_wgmma"},
      {"halo_mma", {is_one_of<Conv>}, lone<add_halo_mma>, gemm_forms},
      {"halo_wgmma", {is_one_of<Conv>}, lone<add_halo_wgmma>, gemm_forms},
      {"thin_mma", {kProduct}, add_thin_mma, gemm_forms},
      {"two_four_product", {kProduct}, lone<add_two_four_products>, gemm_forms},

      {"halo_chain", {is_one_of<Conv>, is_one_of<Conv>}, add_halo_chain},
      {"halo_chain", {is_one_of<Conv>, is_one_of<Conv>, is_one_of<Conv>}, add_halo_chain},
      {"halo_chain", {is_one_of<Map>, is_one_of<Conv>, is_one_of<Conv>}, add_halo_chain},
      {"halo_chain", {is_one_of<Map>, is_one_of<Conv>, is_one_of<Conv>, is_one_of<Conv>}, add_halo_chain},
      {"pooled_stem", {is_one_of<Conv>, is_one_of<Pool>}, add_pooled_stem},
      {.name = "pooled_patches",
       .members = {is_one_of<Conv>, is_one_of<Pool>},
       .offer = add_pooled_patches,
       .branches = true,
       .shares_buffer = true},
      {"inverted_residual", {is_one_of<Conv>, is_one_of<Conv>, is_one_of<Conv>}, add_separable},
      {"separable", {is_one_of<Conv>, is_one_of<Conv>}, add_separable},
      {"squeeze", {is_one_of<Reduce>, kProduct}, add_squeeze},
      {"squeeze", {is_one_of<Reduce>, kProduct, kProduct}, add_squeeze},
      {.name = "squeeze",
       .members = {is_one_of<Reduce>, kProduct, kProduct, is_one_of<Map>},
       .offer = add_squeeze,
       .branches = true},
      {.name = "pool_cascade",
       .members = {is_one_of<Pool>, is_one_of<Pool>, is_one_of<Pool>},
       .offer = add_pool_cascade,
       .branches = true,
       .shares_buffer = true},
      {"mapped_product", {is_one_of<Map>, is_one_of<Conv>}, add_mapped_product},
      {.name = "chain", .members = {kProduct, kProduct}, .offer = add_chain, .branches = true, .joins = true},
      {.name = "chain", .members = {kProduct, kProduct, kProduct}, .offer = add_chain, .branches = true, .joins = true},
      {"mapped_stem", {is_one_of<Map>, is_one_of<Conv>}, add_mapped_stem},
      {"mapped_stem", {is_one_of<Map>, is_one_of<Conv>, is_one_of<Pool>}, add_mapped_stem},
      with_second_output({is_one_of<Conv, Pool>, is_one_of<Map>}),
      with_second_output({is_one_of<Conv>, is_one_of<Conv, Pool>, is_one_of<Map>}),
      with_second_output({is_one_of<Conv>, is_one_of<Conv>, is_one_of<Conv>, is_one_of<Map>}),
      with_second_output({is_one_of<Conv>, is_one_of<Map>, is_one_of<Conv>}, true),
      with_second_output({is_one_of<Conv>, is_one_of<Conv>, is_one_of<Map>, is_one_of<Conv>}, true),
      {"projected_attention", {is_one_of<MatMul>, is_one_of<Attention>}, add_projected_attention},
      {.name = "normed_product", .members = {kProduct, is_one_of<Norm>}, .offer = add_normed_product, .branches = true},
      {"normed_depthwise", {is_one_of<Conv>, is_one_of<Norm>}, add_normed_depthwise},
      {"thin_mma", {is_one_of<Norm, Map>, is_one_of<MatMul>}, add_thin_mma},
      {.name = "thin_mma", .members = {is_one_of<Map>, is_one_of<MatMul>}, .offer = add_thin_mma, .feeds = {1}},
      {.name = "thin_mma",
       .members = {is_one_of<Map>, is_one_of<Norm>, is_one_of<MatMul>},
       .offer = add_thin_mma,
       .feeds = {1, 0}},

      {"attention", {is_one_of<Attention>}, lone<add_attention>, nullptr, attention_subtasks},
      {"attention_few", {is_one_of<Attention>}, lone<add_attention_few>},
      {"attention_wgmma", {is_one_of<Attention>}, add_attention_wgmma, attention_forms},
      {"attention_ring", {is_one_of<Attention>}, add_attention_ring, attention_forms},
      {"attention_mma", {is_one_of<Attention>}, add_attention_mma, attention_forms},
      {.name = "attention_wgmma", .members = kMasked, .offer = add_attention_wgmma, .feeds = {kMaskInput}},
      {.name = "attention_ring", .members = kMasked, .offer = add_attention_ring, .feeds = {kMaskInput}},
      {.name = "attention_mma", .members = kMasked, .offer = add_attention_mma, .feeds = {kMaskInput}},

      {"recur", {is_one_of<Recur>}, lone<add_recur>},

      {"reduce", {is_one_of<Reduce>}, lone<add_reduce>},
      {"moments", {is_one_of<Reduce>}, lone<add_moments>},
      {"softmax", {is_one_of<Softmax>}, lone<add_rows>},
      {"summed_softmax", {is_one_of<Softmax>, is_one_of<Reduce>}, add_summed_softmax},
      {"norm", {is_one_of<Norm>}, lone<add_rows>, nullptr, norm_subtasks},

      {"scan", {is_one_of<Scan>}, lone<add_scan>, nullptr, scan_subtasks},
      {"sort", {is_one_of<Sort>}, lone<add_sort>, nullptr, sort_subtasks},
      {"scatter", {is_one_of<Scatter>}, lone<add_scatter>, nullptr, scatter_subtasks},

      {"map", {is_one_of<Map>}, lone<add_map>},
      {"map_turns", {is_one_of<Map>}, lone<add_map_turns>},
      {"transpose", {is_one_of<Map>}, lone<add_transpose>},
      {"pool", {is_one_of<Pool>}, lone<add_pool>},
      {"resample", {is_one_of<Resample>}, lone<add_resample>},

      {"sites",
       {is_one_of<MarkCells, ListCells, FindNeighbours, GroupPositions>},
       lone<add_sites>,
       nullptr,
       site_subtasks},
      {"neighbour_product", {is_one_of<SparseConv>}, lone<add_neighbour_product>, neighbour_product_forms},
      {"sum_runs", {is_one_of<SumRuns>}, lone<add_sum_runs>, sum_runs_forms},

      {"suppress", {is_one_of<Suppress>}, lone<add_suppress>},
      {"pool_regions", {is_one_of<PoolRegions>}, lone<add_pool_regions>, pool_regions_forms},
      {"plugin", {is_one_of<Custom>}, lone<add_plugin>, nullptr, plugin_subtasks},
  };
  return kFamilies;
}

Candidates candidates_for(const Group& group, const Target& target) {
  Candidates candidates;
  for (const Family& family : families()) {
    if (!matches(family, group) || std::ranges::count(candidates, family.yields_to, &Candidate::family) > 0) continue;
    Candidates offered;
    family.offer(group, target, offered);
    for (Candidate& candidate : offered) {
      // Two tiles of a family's list can shrink to the same one for a small problem.
      if (std::ranges::count(candidates, candidate.variant, &Candidate::variant) > 0) continue;
      candidate.family = family.name;
      if (candidate.tiled) candidate.estimated_us = fitted_us(family.name, candidate.method, *candidate.tiled, target);
      if (candidate.generic || target.kernels != KernelSet::kGeneric) candidates.push_back(std::move(candidate));
    }
  }
  TENON_ASSERT(std::ranges::count(candidates, true, &Candidate::generic) == (group.is_lone() ? 1 : 0));
  std::ranges::stable_sort(candidates, {}, &Candidate::estimated_us);
  return candidates;
}

Launch generic_launch(const Task& task, const Target& target) {
  const Group group = {{task}};
  const Candidates candidates = candidates_for(group, target);
  return std::ranges::find(candidates, true, &Candidate::generic)->generate();
}

std::vector<Launch> reference_launches(const Group& group, const Target& target) {
  std::vector<Launch> launches;
  launches.reserve(group.tasks.size());
  for (const Task& task : group.tasks) launches.push_back(generic_launch(task, target));
  return launches;
}

std::vector<OperandForm> operand_forms(const Task& task, const Target& target) {
  for (const Family& family : families())
    if (family.forms && takes_alone(family, task))
      if (std::vector<OperandForm> forms = family.forms(task, target); !forms.empty()) return forms;
  return {};
}

std::vector<Task> subtasks_of(Task task, const Target& target, const Allocate& allocate) {
  if (product(task.output.shape).max() == 0) return {};
  for (const Family& family : families())
    if (family.subtasks && takes_alone(family, task)) return family.subtasks(std::move(task), target, allocate);
  return {std::move(task)};
}

}  // namespace tenon
