// Hardware decoders make up what a damaged JPEG lacks, and do not say so. This follows a scan's Huffman codes without
// decoding their values, in a fraction of the time that libjpeg would take to find the same.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace tenon {

/// As a JPEG stores it.
struct HuffmanTable {
  std::span<const uint8_t, 16> counts;  ///< Of the codes of each length, from 1.
  std::span<const uint8_t, 256> symbols;
};

/// One sequential scan.
struct JpegScan {
  struct Component {
    int blocks;  ///< In each unit.
    HuffmanTable dc;
    HuffmanTable ac;
  };
  std::vector<Component> components;
  int64_t units = 0;
  int64_t units_between_restarts = 0;  ///< Zero for none.
  std::string_view data;               ///< To the end of the file.
};

/// Whether the codes make up exactly the scan's blocks, and the end mark follows. False for anything unusual, even if
/// it is harmless: libjpeg then has the last word.
bool is_exactly_whole(const JpegScan& scan);

}  // namespace tenon
