// Where a halo chain's pixels and weights lie.
#include <algorithm>
#include <utility>

#include "kernels/chain/halo_chain.h"
#include "kernels/codegen/window.h"

namespace tenon {

int HaloLayer::steps() const {
  const int across = static_cast<int>(window()[1].size), size = size_of(operand);
  if (kind == Kind::kStem) return parts_in((shift + across) * 4 * size, 32);
  // The registers hold the padded filters of the layer before.
  return across * parts_in((kind == Kind::kFromRegisters ? parts_in(channels, 16) * 16 : channels) * size, 32);
}

int HaloLayer::weight_bytes() const {
  return padded_filters() *
         static_cast<int>(kind == Kind::kDepthwise ? 4 * tap_count(window()) : 32 * steps() * window()[0].size);
}

int HaloLayer::chunks() const {
  const int written = parts_in(channels, 16) * size_of(operand);
  return kind == Kind::kDepthwise ? written : parts_in(written, 2) * 2;
}

int HaloLayer::pixel_bytes() const {
  // With an odd number of chunks from one to the next, eight pixels fall in different banks.
  return kind == Kind::kStem ? 4 * size_of(operand) : planar ? 16 : 16 * (chunks() + 1);
}

int TiledLayer::run() const {
  const int read_size = kind == Kind::kDepthwise ? std::max(2, size_of(operand)) : 1;
  return std::max(2, lanes_within(columns() / 4, 16 / std::max(size_of(task->output.dtype), read_size)));
}

int TiledLayer::lanes() const { return lanes_within(filters, run()); }
int TiledLayer::halo_height() const { return static_cast<int>(halo_length(window()[0], height)); }
int TiledLayer::halo_width() const { return static_cast<int>(halo_length(window()[1], width)); }

int TiledLayer::line_bytes() const {
  const int down = static_cast<int>(window()[0].stride), across = static_cast<int>(window()[1].stride);
  const int multiple = kind == Kind::kStem ? span : across;
  // A stem reads its spare taps too.
  const int spare = kind == Kind::kStem ? steps() * 32 / pixel_bytes() - static_cast<int>(window()[1].size) : 0;
  const int pixels = halo_width() + spare * static_cast<int>(window()[1].dilation);
  const int least = parts_in(parts_in(pixels, multiple) * multiple * pixel_bytes(), 16) * 16;
  // Where a strip goes on in the next lines, it should go on in the next banks.
  const int row_bytes = width * pixel_bytes() * (kind == Kind::kStem ? across : 1);
  for (int bytes = least; width % 8 != 0 && bytes < least + 128; bytes += 16)
    if ((bands * down * bytes - row_bytes) % 128 == 0) return bytes;
  return least;
}

HaloChainLayout::HaloChainLayout(const HaloChain& chain) {
  const auto place = [](int& end, int bytes) { return std::exchange(end, end + bytes); };
  for (size_t i = 0; i < chain.layers.size(); ++i) {
    const TiledLayer& layer = chain.layers[i];
    terms_at[i] = place(staged_bytes, layer.padded_filters() * 8);
    if (!layer.held) weights_at[i] = place(staged_bytes, layer.weight_bytes());
  }
  packed_bytes = shared_bytes = staged_bytes;
  for (size_t i = 0; i < 2; ++i) {
    const TiledLayer& layer = chain.layers[i];
    if (layer.held) weights_at[i] = place(packed_bytes, layer.weight_bytes());
    // The last bands may hang over the tile. What they read there is never written, and their sums are dropped.
    const int64_t lines = halo_length(layer.window()[0], parts_in(layer.height, layer.bands) * layer.bands);
    const int plane = static_cast<int>(lines) * layer.line_bytes();
    // The planes that neighbouring threads write start in different banks.
    const int at_once = std::max(1, chain.layers[0].run() * size_of(layer.operand) / 4);
    chunk_bytes[i] = layer.planar ? plane + ((8 / at_once * 16 - plane) & 127) : 16;
    halo_at[i] = place(shared_bytes, layer.planar ? layer.chunks() * chunk_bytes[i] : plane);
  }
}

}  // namespace tenon
