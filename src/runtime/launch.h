#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "driver/launch.h"
#include "engine/plan.h"

namespace tenon {

struct Region {
  CUdeviceptr address = 0;
  int64_t bytes = 0;
  bool operator==(const Region&) const = default;
};

/// What the addresses of a program's steps are relative to, in one run.
struct Memory {
  Region arena;
  Region constants;
  Region faults;
  std::vector<Region> inputs;
  std::vector<Region> outputs;

  const Region& region_of(const Address& address) const;
  bool operator==(const Memory&) const = default;
};

/// A step at one set of shapes, with its arguments as the driver takes them.
class BoundStep {
 public:
  /// Whether the step has anything to do at these shapes.
  static bool is_needed(const Step& step, std::span<const int64_t> symbols);

  /// `step` must outlive this. Needs a DeviceScope, as does `bind`.
  BoundStep(const Step& step, CUfunction function, int multiprocessors, std::span<const int64_t> symbols);
  // The arguments point into this, which a move keeps valid and a copy would not.
  BoundStep(BoundStep&&) = default;

  void bind(const Memory& memory, std::span<const int64_t> symbols);
  /// Takes other shapes, at which the step must still be needed, and says whether that changed anything.
  bool resize(int multiprocessors, const Memory& memory, std::span<const int64_t> symbols);
  /// Whether any argument differs between the two.
  bool is_affected(const Memory& before, const Memory& after) const;

  const LaunchShape& shape() const { return shape_; }
  void** arguments() { return pointers_.data(); }

 private:
  void set_grid(int multiprocessors, std::span<const int64_t> symbols);
  CUdeviceptr resolve(const Address& address, const Memory& memory, std::span<const int64_t> symbols) const;
  [[noreturn]] void fail_step(std::string_view fault) const;

  const Step& step_;
  LaunchShape shape_;
  std::vector<uint64_t> words_;  ///< Addresses and integers; one of 4 bytes is a word's low half.
  std::vector<CUtensorMap> maps_;
  std::vector<void*> pointers_;
};

}  // namespace tenon
