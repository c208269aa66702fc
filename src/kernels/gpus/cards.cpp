#include "kernels/gpus/cards.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/error.h"
#include "kernels/gpus/gpus.h"

namespace tenon {
namespace {

// By capability, and the first of each stands for it.
constexpr Card kCards[] = {
    {"t4", "Tesla T4", 75, 40, 320, 16},
    {"rtx-2080-ti", "GeForce RTX 2080 Ti", 75, 68, 616, 11},
    {"a100", "A100 40GB", 80, 108, 1555, 40},
    {"a100-80gb", "A100 80GB", 80, 108, 2039, 80},
    {"a30", "A30", 80, 56, 933, 24},
    {"rtx-3080", "GeForce RTX 3080", 86, 68, 760, 12},
    {"rtx-3060", "GeForce RTX 3060", 86, 28, 360, 12},
    {"rtx-3060-ti", "GeForce RTX 3060 Ti", 86, 38, 448, 8},
    {"rtx-3070", "GeForce RTX 3070", 86, 46, 448, 8},
    {"rtx-3090", "GeForce RTX 3090", 86, 82, 936, 24},
    {"a10", "A10", 86, 72, 600, 24},
    {"a40", "A40", 86, 84, 696, 48},
    {"agx-orin", "Jetson AGX Orin 64GB", 87, 16, 205, 64},
    {"agx-orin-32gb", "Jetson AGX Orin 32GB", 87, 14, 205, 32},
    {"orin-nx", "Jetson Orin NX", 87, 8, 102, 16},
    {"orin-nano", "Jetson Orin Nano 8GB", 87, 8, 68, 8},
    {"orin-nano-super", "Jetson Orin Nano Super", 87, 8, 102, 8},
    {"orin-nano-4gb", "Jetson Orin Nano 4GB", 87, 4, 34, 4},
    {"rtx-4080", "GeForce RTX 4080", 89, 76, 717, 16},
    {"rtx-4060", "GeForce RTX 4060", 89, 24, 272, 8},
    {"rtx-4060-ti", "GeForce RTX 4060 Ti", 89, 34, 288, 16},
    {"rtx-4070", "GeForce RTX 4070", 89, 46, 504, 12},
    {"rtx-4090", "GeForce RTX 4090", 89, 128, 1008, 24},
    {"l4", "L4", 89, 58, 300, 24},
    {"l40s", "L40S", 89, 142, 864, 48},
    {"h100", "H100 SXM", 90, 132, 3350, 80},
    {"h100-pcie", "H100 PCIe", 90, 114, 2000, 80},
    {"h200", "H200", 90, 132, 4800, 141},
    {"b200", "B200", 100, 148, 7700, 192},
    {"thor", "Jetson AGX Thor", 110, 20, 273, 128},
    {"rtx-5080", "GeForce RTX 5080", 120, 84, 960, 16},
    {"rtx-5060", "GeForce RTX 5060", 120, 30, 448, 8},
    {"rtx-5060-ti", "GeForce RTX 5060 Ti", 120, 36, 448, 16},
    {"rtx-5070", "GeForce RTX 5070", 120, 48, 672, 12},
    {"rtx-5070-ti", "GeForce RTX 5070 Ti", 120, 70, 896, 16},
    {"rtx-5090", "GeForce RTX 5090", 120, 170, 1792, 32},
    {"rtx-pro-6000", "RTX PRO 6000", 120, 188, 1792, 96},
    {"spark", "DGX Spark", 121, 48, 273, 128},
};

std::string letters_and_digits(std::string_view text) {
  std::string kept;
  for (const unsigned char c : text)
    if (c != ' ' && c != '-' && c != '_') kept += static_cast<char>(std::tolower(c));
  return kept.starts_with("nvidia") ? kept.substr(6) : kept;
}

}  // namespace

DeviceInfo Card::info() const {
  const Gpu& gpu = gpu_of(capability);
  return {.name = std::string(title),
          .capability = capability,
          .multiprocessors = multiprocessors,
          .shared_bytes_per_block = 1024 * gpu.unit.shared_kib - gpu.reserved_shared_bytes(),
          .shared_bytes_per_multiprocessor = 1024 * gpu.unit.shared_kib,
          .memory_bytes = int64_t{gibibytes} << 30,
          .bytes_per_us = 1e3 * gigabytes_per_second};
}

std::span<const Card> cards() { return kCards; }

const Card* find_card(std::string_view name) {
  const std::string wanted = letters_and_digits(name);
  for (const Card& card : kCards)
    if (wanted == letters_and_digits(card.name) || wanted == letters_and_digits(card.title)) return &card;
  return nullptr;
}

const Card& card_named(std::string_view name) {
  if (const Card* card = find_card(name)) return *card;
  fail(ErrorCode::kInvalidArgument,
       "{} is not a card that Tenon knows. Give one of {}. For any other, give its architecture, such as --arch sm_86: "
       "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it there, as 8.6",
       quote(name), join(kCards, ", ", [](const Card& card) { return card.name; }));
}

const Card& typical_card(int capability, int multiprocessors) {
  const Card* const after = std::ranges::upper_bound(kCards, capability, {}, &Card::capability);
  TENON_ASSERT(after != std::begin(kCards));
  const auto kin = std::ranges::equal_range(kCards, after[-1].capability, {}, &Card::capability);
  if (multiprocessors == 0) return kin.front();
  return *std::ranges::min_element(kin, {},
                                   [&](const Card& card) { return std::abs(card.multiprocessors - multiprocessors); });
}

}  // namespace tenon
