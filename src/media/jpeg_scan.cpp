#include "media/jpeg_scan.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <string>

namespace tenon {
namespace {

constexpr int kWindowBits = 11, kLongestCode = 16, kCoefficients = 64;
/// With every coefficient in 16 bits of code and 15 of value, and the word that is read ahead.
constexpr size_t kMostBlockBytes = kCoefficients * 4 + 16;

/// What one or more codes amount to.
struct CodeStep {
  uint8_t bits = 0;  ///< With those of their values. Zero for a code that is longer than the window, or for none.
  uint8_t coefficients = 0;
  bool ends_block = false;
  uint8_t code_bits = 0;
};

class CodeTable {
 public:
  CodeTable(const HuffmanTable& table, bool is_ac) : table_(table), is_ac_(is_ac) {
    size_t symbol = 0, at = 0;
    for (int length = 1; length <= kWindowBits; ++length) {
      const size_t span = size_t{1} << (kWindowBits - length);
      for (int i = 0; i < table.counts[length - 1] && symbol < table.symbols.size() && at < singles_.size();
           ++i, at += span)
        std::fill_n(&singles_[at], span, step_of(length, table.symbols[symbol++]));
    }
    if (!is_ac) return;
    for (size_t window = 0; window < singles_.size(); ++window) {
      CodeStep sum = singles_[window];
      while (sum.bits != 0 && sum.bits < kWindowBits && !sum.ends_block) {
        const CodeStep next = singles_[(window << sum.bits) % singles_.size()];
        if (next.bits == 0 || sum.bits + next.code_bits > kWindowBits) break;
        sum.bits += next.bits, sum.coefficients += next.coefficients, sum.ends_block = next.ends_block;
      }
      sums_[window] = sum;
    }
  }

  bool is_same_as(const HuffmanTable& table) const { return table_.symbols.data() == table.symbols.data(); }

  /// All the codes that lie in the window at the top of `bits`.
  CodeStep several(uint64_t bits) const { return sums_[bits >> (64 - kWindowBits)]; }

  CodeStep one(uint64_t bits) const {
    if (const CodeStep step = singles_[bits >> (64 - kWindowBits)]; step.bits != 0) return step;
    uint64_t first_code = 0, first_symbol = 0;
    for (int length = 1; length <= kLongestCode; ++length) {
      const uint64_t count = table_.counts[length - 1], place = (bits >> (64 - length)) - first_code;
      if (place < count && first_symbol + place < table_.symbols.size())
        return step_of(length, table_.symbols[first_symbol + place]);
      first_code = 2 * (first_code + count), first_symbol += count;
    }
    return {};
  }

 private:
  CodeStep step_of(int length, int symbol) const {
    constexpr int kSixteenZeros = 0xF0;
    const int value_bits = symbol & 15, zeros = symbol >> 4;
    if (zeros != 0 && (!is_ac_ || (value_bits == 0 && symbol != kSixteenZeros))) return {};
    return {static_cast<uint8_t>(length + value_bits), static_cast<uint8_t>(zeros + 1), is_ac_ && symbol == 0,
            static_cast<uint8_t>(length)};
  }

  HuffmanTable table_;
  bool is_ac_;
  std::array<CodeStep, 1 << kWindowBits> singles_, sums_;
};

struct BlockCodes {
  const CodeTable* dc;
  const CodeTable* ac;
};

/// `bytes` is followed by kMostBlockBytes more that may be read.
bool holds_exactly(std::string_view bytes, int64_t units, std::span<const BlockCodes> blocks) {
  const char* next = bytes.data();
  uint64_t bits = 0;  // The next ones, from the top.
  int64_t count = 0;
  // Leaves at least 56, and the loads wait for no table.
  const auto refill = [&] {
    uint64_t word = 0;
    std::memcpy(&word, next, sizeof word);
    bits |= (std::endian::native == std::endian::little ? __builtin_bswap64(word) : word) >> count;
    next += (63 - count) >> 3;
    count |= 56;
  };
  const auto bits_left = [&] { return 8 * (bytes.data() + bytes.size() - next) + count; };
  for (int64_t unit = 0; unit < units; ++unit) {
    for (const auto& [dc, ac] : blocks) {
      refill();
      CodeStep step = dc->one(bits);
      if (step.bits == 0) return false;
      bits <<= step.bits, count -= step.bits;
      int done = 1;
      do {
        // A step takes at most 31 bits, so the window is there before the refill.
        step = ac->several(bits);
        refill();
        if (step.bits == 0 || done + step.coefficients > kCoefficients) [[unlikely]] {
          step = ac->one(bits);
          if (step.bits == 0 || done + step.coefficients > kCoefficients) return false;
        }
        bits <<= step.bits, count -= step.bits;
        done += step.coefficients;
      } while (!step.ends_block && done < kCoefficients);
      if (bits_left() < 0) return false;
    }
  }
  return bits_left() < 8;
}

/// Moves `data` up to its next marker into `bytes`, without the zero that follows each 0xFF, and gives the marker.
std::optional<uint8_t> take_to_marker(std::string_view& data, std::string& bytes) {
  bytes.clear();
  while (true) {
    const size_t at = data.find('\xFF');
    if (at == std::string_view::npos || at + 1 == data.size()) return std::nullopt;
    const auto marker = static_cast<uint8_t>(data[at + 1]);
    bytes += data.substr(0, marker == 0 ? at + 1 : at);
    data.remove_prefix(at + 2);
    if (marker != 0) return marker;
  }
}

}  // namespace

bool is_exactly_whole(const JpegScan& scan) {
  std::vector<CodeTable> tables;
  tables.reserve(2 * scan.components.size());
  const auto table_for = [&](const HuffmanTable& table, bool is_ac) {
    const auto found = std::ranges::find_if(tables, [&](const CodeTable& made) { return made.is_same_as(table); });
    return found != tables.end() ? &*found : &tables.emplace_back(table, is_ac);
  };
  std::vector<BlockCodes> blocks;
  for (const JpegScan::Component& part : scan.components)
    blocks.insert(blocks.end(), part.blocks, {table_for(part.dc, false), table_for(part.ac, true)});

  constexpr int kFirstRestart = 0xD0, kEndOfImage = 0xD9;
  const int64_t interval = scan.units_between_restarts > 0 ? scan.units_between_restarts : scan.units;
  std::string_view data = scan.data;
  std::string bytes;
  bytes.reserve(data.size() + kMostBlockBytes);
  for (int64_t done = 0; done < scan.units; done += interval) {
    const int64_t expected = done + interval < scan.units ? kFirstRestart + done / interval % 8 : kEndOfImage;
    if (take_to_marker(data, bytes) != expected) return false;
    const size_t length = bytes.size();
    bytes.append(kMostBlockBytes, '\0');
    if (!holds_exactly({bytes.data(), length}, std::min(interval, scan.units - done), blocks)) return false;
  }
  return true;
}

}  // namespace tenon
