#include "kernels/task/candidate.h"

#include <algorithm>
#include <cmath>

#include "ir/sites.h"
#include "kernels/task/families.h"

namespace tenon {

std::vector<Candidate> candidates_for(const Task& task, const Target& target) {
  Candidates candidates;
  if (task.producer) {
    candidates.push_back(
        {"generic", INFINITY, true, [&task, &target] { return generic_launch(without_producer(task), target); }});
    add_pooled_stem(task, target, candidates);
    add_projected_attention(task, target, candidates);
  } else if (std::holds_alternative<Map>(task.op)) {
    add_map(task, target, candidates);
    add_transpose(task, target, candidates);
  } else if (std::holds_alternative<Suppress>(task.op)) {
    add_suppress(task, target, candidates);
  } else if (std::holds_alternative<Custom>(task.op)) {
    add_plugin(task, target, candidates);
  } else if (std::holds_alternative<SparseConv>(task.op)) {
    add_sparse_conv(task, target, candidates);
  } else if (std::holds_alternative<SumRuns>(task.op)) {
    add_sum_runs(task, target, candidates);
  } else if (is_sparse_primitive(task.op)) {
    add_sites(task, target, candidates);
  } else if (std::holds_alternative<Pool>(task.op)) {
    add_pool(task, target, candidates);
  } else if (std::holds_alternative<Reduce>(task.op)) {
    add_reduce(task, target, candidates);
  } else if (std::holds_alternative<Scan>(task.op)) {
    add_scan(task, target, candidates);
  } else if (std::holds_alternative<Scatter>(task.op)) {
    add_scatter(task, target, candidates);
  } else if (std::holds_alternative<Sort>(task.op)) {
    add_sort(task, target, candidates);
  } else if (std::holds_alternative<Resample>(task.op)) {
    add_resample(task, target, candidates);
  } else if (std::holds_alternative<Softmax>(task.op) || std::holds_alternative<Norm>(task.op)) {
    add_rows(task, target, candidates);
  } else if (std::holds_alternative<Attention>(task.op)) {
    add_attention(task, target, candidates);
  } else if (std::holds_alternative<Conv>(task.op) || std::holds_alternative<MatMul>(task.op)) {
    add_direct_product(task, target, candidates);
    add_depthwise(task, target, candidates);
    add_stem_mma(task, target, candidates);
    const size_t before = candidates.size();
    add_gemm_wgmma(task, target, candidates);
    if (candidates.size() == before) add_gemm_mma(task, target, candidates);
    add_halo_mma(task, target, candidates);
    add_thin_mma(task, target, candidates);
    add_sparse_products(task, target, candidates);
  }
  if (target.kernels == KernelSet::kGeneric)
    std::erase_if(candidates, [](const Candidate& one) { return !one.generic; });
  TENON_ASSERT(std::ranges::count(candidates, true, &Candidate::generic) == 1);
  std::ranges::stable_sort(candidates, {}, &Candidate::estimated_us);
  return candidates;
}

Launch generic_launch(const Task& task, const Target& target) {
  const std::vector<Candidate> candidates = candidates_for(task, target);
  return std::ranges::find(candidates, true, &Candidate::generic)->generate();
}

std::vector<OperandForm> operand_forms(const Op& op, std::span<const View> inputs, const Target& target) {
  if (const auto* attention = std::get_if<Attention>(&op)) return attention_forms(*attention, inputs, target);
  if (const auto* sparse = std::get_if<SparseConv>(&op)) return sparse_conv_forms(*sparse, inputs, target);
  if (std::holds_alternative<SumRuns>(op)) return {{0, inputs[0].dtype, 1}};
  const std::optional<DType> dtype = tiled_operand_type(op, inputs, target);
  if (!dtype || is_stem(op, inputs, target)) return {};
  if (std::holds_alternative<Conv>(op)) return {{0, *dtype, 1}};
  std::vector<OperandForm> forms = {{0, *dtype, inputs[0].rank() - 1}};
  if (inputs[1].is_packable()) return forms;
  const int columns = inputs[1].rank() - 1;
  forms.push_back({1, *dtype, columns - 1});
  // wgmma can turn a 16-bit operand as it reads it, if a tensor map can describe it.
  if (target.has_wgmma() && size_of(*dtype) == 2 && columns <= 4 && inputs[1].shape[columns - 1].min() > 0)
    forms.back().other_axis = columns;
  return forms;
}

bool has_form(const View& view, const OperandForm& form) {
  return view.dtype == form.dtype && (has_aligned_lines(view, form.inner_axis, 16) ||
                                      (form.other_axis && has_aligned_lines(view, *form.other_axis, 16)));
}

}  // namespace tenon
