// A small plan that the same tests run on the stand-in driver and on a GPU.
#pragma once

#include <gtest/gtest.h>

#include "base/tensor.h"
#include "runtime/engine.h"

namespace tenon::testing {

// Each test program defines these two for its device.

/// Skips the test if the device is missing. Afterwards, fails it for what the device can tell was wrong.
class DeviceTest : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
};
/// A plan with no program, and the one kernel axpy(const float* a, x, y, float* out, int count): out = *a * x + y.
Plan axpy_plan();

constexpr int64_t kRow = 256;
constexpr int64_t kMostRows = 64;

inline Address arena_slot(int slot) { return {Address::Space::kArena, 0, slot * kMostRows * kRow * 4}; }

/// out = factor * x + y, for a factor of 0 to 3.
inline Step axpy_step(int factor, Address x, Address y, Address out, const Dim& rows, std::vector<int> dependencies) {
  return {.grid = {rows, 1, 1},
          .threads = kRow,
          .arguments = {Address{Address::Space::kConstants, 0, 4 * factor}, std::move(x), std::move(y), std::move(out),
                        Scalar{rows * kRow}},
          .dependencies = std::move(dependencies)};
}

/// y = 30 * x over float32[0..8..64, 256], as a = 3x; b = 3a beside c = 4a; y = 2b + c.
inline Plan diamond_plan() {
  const Symbol batch = {0, "batch", 0, 8, kMostRows};
  const Dim rows(batch);
  const Address x = {Address::Space::kInput};
  const Address y = {Address::Space::kOutput};
  const Address a = arena_slot(0);
  const Address b = arena_slot(1);
  const Address c = arena_slot(2);
  Plan plan = axpy_plan();
  plan.constants = Bytes::own(std::vector<float>{0, 1, 2, 3});
  plan.programs = {{.name = "network",
                    .signature = {{batch}, {{"x", DType::kF32, {rows, kRow}}}, {{"y", DType::kF32, {rows, kRow}}}},
                    .arena_bytes = arena_slot(3).offset_bytes.constant(),
                    .steps = {axpy_step(2, x, x, a, rows, {}), axpy_step(2, a, a, b, rows, {0}),
                              axpy_step(3, a, a, c, rows, {0}), axpy_step(2, b, c, y, rows, {0, 1, 2})}}};
  return plan;
}

/// y = (count + 1) * x[:count], where `count` is a second input, of 0 to 64: y = x + x * 0, then `count` times y += x.
inline Plan loop_plan() {
  Plan plan = diamond_plan();
  Program& program = plan.programs[0];
  const Symbol count = {1, "count", 0, 8, kMostRows}, done = {2, "done", 0, 0, kMostRows};
  const Dim rows = min(Dim(count), Dim(program.signature.symbols[0]));
  const Address x = {Address::Space::kInput}, y = {Address::Space::kOutput};
  const auto half = [](const Dim& turn) {
    return Address{Address::Space::kArena, 0, floor_mod(turn, 2) * arena_slot(1).offset_bytes};
  };
  program.signature.symbols.insert(program.signature.symbols.end(), {count, done});
  program.signature.inputs.push_back({"count", DType::kI64, {}});
  program.signature.outputs[0].shape[0] = rows;
  program.steps = {axpy_step(0, x, x, half(0), rows, {}),
                   axpy_step(1, x, half(Dim(done)), half(Dim(done) + 1), rows, {}),
                   axpy_step(0, x, half(Dim(done)), y, rows, {})};
  program.script = {Readback{{Address::Space::kInput, 1}, 1},
                    Segment{0, 1},
                    Assignment{{2, 0}},
                    Skip{Dim(count) - Dim(done), 6},
                    Segment{1, 2},
                    Repeat{2, 3},
                    Segment{2, 3}};
  return plan;
}

inline TensorMap loop_inputs(const Tensor& x, int64_t count) {
  return {{"x", x}, {"count", tensor_from_integers(DType::kI64, {}, {&count, 1})}};
}

/// Small whole numbers, so that every result is exact.
inline Tensor whole_numbers(int64_t rows, uint64_t seed) {
  return convert(random_tensor(DType::kI32, {rows, kRow}, seed, -100, 100), DType::kF32);
}

inline ::testing::AssertionResult is_multiple(const Tensor& y, const Tensor& x, float factor = 30) {
  if (y.shape() != x.shape()) return ::testing::AssertionFailure() << describe(y) << " for " << describe(x);
  const std::span<const float> ys = y.elements<float>();
  const std::span<const float> xs = x.elements<float>();
  for (size_t i = 0; i < xs.size(); ++i)
    if (ys[i] != factor * xs[i]) return ::testing::AssertionFailure() << ys[i] << " for " << xs[i] << " at " << i;
  return ::testing::AssertionSuccess();
}

}  // namespace tenon::testing
