#include <cstring>

#include "kernels/chain/halo_chain.h"
#include "kernels/codegen/packing.h"

namespace tenon {
namespace {

/// See WithTerms in halo_layer.cuh.
void pack_layer_terms(const TiledLayer& layer, float* to) {
  const Task& task = *layer.task;
  if (!task.bias) return;
  const auto terms_of = [&](int input) { return pack(task.inputs[input], DType::kF32, {1}, layer.padded_filters()); };
  const Tensor biases = terms_of(*task.bias), scales = task.scale ? terms_of(*task.scale) : Tensor();
  for (int i = 0; i < 2 * layer.padded_filters(); ++i)
    to[i] = task.scale ? (i % 2 == 0 ? biases : scales).elements<float>()[i / 2]
                       : biases.elements<float>()[shuffled_column(i / 4 * 2 + i % 2, layer.run())];
}

void pack_depthwise_taps(const TiledLayer& layer, std::byte* to) {
  const int64_t filters = layer.padded_filters();
  const Tensor taps = pack(layer.task->inputs[1], DType::kF32, {1, 0, layer.window()[1].size * filters, filters},
                           layer.weight_bytes() / 4);
  std::memcpy(to, taps.data(), taps.size_bytes());
}

/// As [split, step, row of taps, 16 filters, lane, 4 words]. Along a row of taps, a thread's left operands are runs of
/// `run_words` adjacent words.
void pack_fragments(const TiledLayer& layer, int run_words, uint32_t* to) {
  const DType dtype = layer.operand == DType::kU8 ? DType::kI8 : layer.operand;
  const int64_t rows = layer.window()[0].size, row_words = 8 * layer.steps(), row = row_words * 4 / size_of(dtype);
  const int64_t tap = layer.kind == HaloLayer::Kind::kStem ? 4 : row / layer.window()[1].size;
  Tensor dense = pack(layer.task->inputs[1], dtype, {rows * row, 1, row, tap}, layer.padded_filters() * rows * row);
  if (dtype == DType::kF32) round_to_tf32(dense);
  const auto* const words = reinterpret_cast<const uint32_t*>(dense.data());
  const int columns = layer.columns(), run = layer.run(), spare_words = layer.shift * size_of(dtype);
  for (int first = 0; first < layer.padded_filters(); first += columns)
    for (int64_t i = 0; i < layer.steps() * rows; ++i)
      for (int pair = first; pair < first + columns; pair += 16)
        for (int lane = 0; lane < 32; ++lane)
          for (int j = 0; j < 4; ++j) {
            const int64_t filter = shuffled_column(pair + j / 2 * 8 + lane / 4, run), own = i / rows * 2 + j % 2;
            const int64_t word = (own / run_words * 4 + lane % 4) * run_words + own % run_words - spare_words;
            *to++ = word < 0 ? 0 : words[(filter * rows + i % rows) * row_words + word];
          }
}

}  // namespace

Tensor pack_halo_chain(const HaloChain& chain) {
  const HaloChainLayout layout(chain);
  Tensor packed(DType::kU8, {layout.packed_bytes});
  for (size_t i = 0; i < chain.layers.size(); ++i) {
    const TiledLayer& layer = chain.layers[i];
    pack_layer_terms(layer, reinterpret_cast<float*>(packed.data() + layout.terms_at[i]));
    std::byte* const weights = packed.data() + layout.weights_at[i];
    auto* const words = reinterpret_cast<uint32_t*>(weights);
    switch (layer.kind) {
      case HaloLayer::Kind::kDense:
      case HaloLayer::Kind::kStem: pack_fragments(layer, 1, words); break;
      case HaloLayer::Kind::kDepthwise: pack_depthwise_taps(layer, weights); break;
      case HaloLayer::Kind::kFromRegisters:
        pack_fragments(layer, chain.layers[i - 1].run() * size_of(layer.operand) / 4, words);
        break;
    }
  }
  return packed;
}

}  // namespace tenon
