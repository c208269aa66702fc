// Each family of kernels adds the candidates that it has for a task, or none.
#pragma once

#include "kernels/product/gemm.h"
#include "kernels/task/candidate.h"

namespace tenon {

using Candidates = std::vector<Candidate>;

void add_map(const Task& task, const Target& target, Candidates& candidates);
void add_pool(const Task& task, const Target& target, Candidates& candidates);
void add_reduce(const Task& task, const Target& target, Candidates& candidates);
void add_resample(const Task& task, const Target& target, Candidates& candidates);
void add_scan(const Task& task, const Target& target, Candidates& candidates);
void add_scatter(const Task& task, const Target& target, Candidates& candidates);
void add_sort(const Task& task, const Target& target, Candidates& candidates);
void add_rows(const Task& task, const Target& target, Candidates& candidates);
void add_transpose(const Task& task, const Target& target, Candidates& candidates);
void add_depthwise(const Task& task, const Target& target, Candidates& candidates);
void add_attention(const Task& task, const Target& target, Candidates& candidates);
void add_suppress(const Task& task, const Target& target, Candidates& candidates);
void add_plugin(const Task& task, const Target& target, Candidates& candidates);
void add_direct_product(const Task& task, const Target& target, Candidates& candidates);
void add_gemm_mma(const Task& task, const Target& target, Candidates& candidates);
void add_gemm_wgmma(const Task& task, const Target& target, Candidates& candidates);
void add_halo_mma(const Task& task, const Target& target, Candidates& candidates);
void add_thin_mma(const Task& task, const Target& target, Candidates& candidates);
void add_sparse_products(const Task& task, const Target& target, Candidates& candidates);
void add_sites(const Task& task, const Target& target, Candidates& candidates);
void add_sparse_conv(const Task& task, const Target& target, Candidates& candidates);
void add_sum_runs(const Task& task, const Target& target, Candidates& candidates);
void add_stem_mma(const Task& task, const Target& target, Candidates& candidates);
void add_projected_attention(const Task& task, const Target& target, Candidates& candidates);
void add_pooled_stem(const Task& task, const Target& target, Candidates& candidates);

/// Whether the stem kernel takes this convolution, in which case its input may have any type and layout.
bool is_stem(const Op& op, std::span<const View> inputs, const Target& target);
/// Adds kChannels, the weights b() as [column, tap, 4], and load_pixel.
void write_stem_operands(KernelWriter& writer, const Gemm& gemm, int tile_columns, int run);

/// The forms that the flash kernel needs, or none if it cannot serve.
std::vector<OperandForm> attention_forms(const Attention& attention, std::span<const View> inputs,
                                         const Target& target);

/// The same for sparse convolution on tensor cores.
std::vector<OperandForm> sparse_conv_forms(const SparseConv& op, std::span<const View> inputs, const Target& target);

/// Adds a method that gives an element of the view by its position, and perhaps one for the size of its first axis.
void write_element(KernelWriter& writer, std::string_view name, const View& view, std::string_view length = {});

/// The cost model's clock.
constexpr double kCyclesPerUs = 1700;
/// What a kernel that does next to nothing takes, from its dependency's end to its own.
constexpr double kLaunchUs = 1.1;

/// The time to move the task's tensors once through device memory.
inline double traffic_us(const Task& task, const Target& target) { return describe(task).bytes / target.bytes_per_us; }

/// A kernel of `threads` threads that each wait for `trips` loads, several at a time.
inline double latency_us(double threads, double trips, const Target& target) {
  return std::max(1.0, threads / (target.multiprocessors * 1024.0)) * trips * 0.08;
}

}  // namespace tenon
