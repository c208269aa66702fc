#include "ir/builder.h"
#include "kernels/cases.h"
#include "passes/passes.h"

namespace tenon::testing {
namespace {

struct AxisSketch : Builder {
  DType dtype;

  AxisSketch(Graph& graph, DType dtype) : Builder(graph), dtype(dtype) {}
  ValueId in(const Shape& shape) { return in(shape, dtype); }
  ValueId in(const Shape& shape, DType type) { return input(format("x{}", graph().inputs.size()), type, shape); }
  void out(ValueId value) { output(format("y{}", graph().outputs.size()), value); }

  /// Integers from `low` to `high`, where plain inputs have only a few values.
  ValueId spread(const Shape& shape, DType type, int64_t low, int64_t high) {
    Expr mix = Expr::input(0, DType::kI64);
    for (int axis = 0; axis < std::ssize(shape); ++axis) mix = (mix + Expr::index(axis)) * Expr::integer(7919);
    const Expr value = apply(ScalarOp::kModulo, mix, Expr::integer(high - low + 1)) + Expr::integer(low);
    return add(Map{tenon::cast(value, type)}, {in(shape, DType::kI64)}, type, shape);
  }
};

class AxisCases {
 public:
  void add(const std::string& name, std::initializer_list<DType> dtypes, void (*draw)(AxisSketch&)) {
    for (const DType dtype : dtypes) {
      Case& added = cases_.emplace_back(Case{format("{} ({})", name, name_of(dtype))});
      AxisSketch sketch(added.graph, dtype);
      draw(sketch);
      optimize(added.graph);
    }
  }
  std::vector<Case> take() { return std::move(cases_); }

 private:
  std::vector<Case> cases_;
};

void add_scans(AxisCases& cases) {
  cases.add("short scans", {DType::kF16, DType::kI8}, [](AxisSketch& s) {
    const ValueId sums = s.scan(s.in({5, 1032}), {1, Reduction::kSum, true, true});
    s.out(s.elementwise({sums, s.in({5, 1})}, [](auto v) { return v[0] - v[1]; }));
    s.out(s.scan(s.in({3, 37, 5}), {1, Reduction::kProduct}));
    s.out(s.scan(s.in({3, 1}), {1, Reduction::kSum, true}));
  });
  cases.add("long scans", {DType::kF32, DType::kI64}, [](AxisSketch& s) {
    s.out(s.scan(s.in({280004}), {0}));
    s.out(s.scan(s.in({2, s.symbol("length", 0, 20001, 5000000)}), {1, Reduction::kSum, true, true}));
  });
}

void add_sorts(AxisCases& cases) {
  cases.add("extremes", {DType::kF16, DType::kF64}, [](AxisSketch& s) {
    // Zeros of both signs, infinities and NaNs.
    const ValueId x = s.elementwise({s.in({6, 40}), s.in({6, 40})}, [](auto v) { return v[0] / v[1]; });
    s.out(s.sort(x, {1, false, true}, 1));
    s.out(s.cast(s.sort(x, {1, true}, 40), DType::kI32));
    s.out(s.sort(s.in({2, 21, 35}), {1, true}, 3));
    s.out(s.sort(s.in({2, 0}), {1}, 1));
  });
  cases.add("top-k of long rows", {DType::kF32, DType::kI64}, [](AxisSketch& s) {
    s.out(s.sort(s.spread({2, 32772}, s.dtype, -5000, 5000), {1, true}, 5));
    s.out(s.sort(s.in({s.symbol("length", 50, 4099, 100000)}), {0}, 50));
  });
  cases.add("top-k of hundreds", {DType::kF16, DType::kF32}, [](AxisSketch& s) {
    // The last run has fewer than are kept. The second input has few values, so that the slots decide.
    s.out(s.sort(s.spread({16384 + 24}, s.dtype, -2000, 2000), {0, true}, 33));
    s.out(s.sort(s.in({2, 1031}), {1}, 300));
  });
  cases.add("merged sorts", {DType::kI16}, [](AxisSketch& s) {
    const Dim length = s.symbol("length", 0, 2101, 20000);
    s.out(s.sort(s.spread({length}, s.dtype, -300, 300), {0}, length));
    s.out(s.sort(s.in({8200}, DType::kU8), {0, true}, 520));
  });
}

void add_scatters(AxisCases& cases) {
  cases.add("replacing scatters", {DType::kBool, DType::kF16}, [](AxisSketch& s) {
    s.out(s.scatter(s.in({3, 9, 4}), s.spread({3, 20, 4}, DType::kI64, -12, 11), s.in({3, 20, 4}), {1}));
    s.out(s.scatter(s.in({2, 24}), s.in({7, 1}, DType::kU8), s.in({7, 24}), {0}));
    s.out(s.scatter(s.in({5}), s.in({0}, DType::kI64), s.in({0}), {0}));
  });
  cases.add("reducing scatters", {DType::kF32, DType::kI8, DType::kU64}, [](AxisSketch& s) {
    const ValueId data = s.in({6, 10}), indices = s.spread({9, 10}, DType::kI32, -8, 7), updates = s.in({9, 10});
    for (const Reduction reduction : {Reduction::kSum, Reduction::kProduct, Reduction::kMin, Reduction::kMax})
      s.out(s.scatter(data, indices, updates, {0, reduction}));
  });
  cases.add("histograms", {DType::kF32, DType::kI64}, [](AxisSketch& s) {
    const ValueId two = s.constant(convert(tensor_from_doubles(DType::kF32, {1}, std::vector{2.0}), s.dtype));
    s.out(s.scatter(s.in({256}), s.spread({20004}, DType::kI32, -300, 300), two, {0, Reduction::kSum}));
    const Dim count = s.symbol("count", 0, 9001, 20000000);
    s.out(
        s.scatter(s.in({2, 1500}), s.spread({2, count}, DType::kI64, 0, 1600), s.in({2, count}), {1, Reduction::kSum}));
  });
}

}  // namespace

std::vector<Case> axis_cases() {
  AxisCases cases;
  add_scans(cases);
  add_sorts(cases);
  add_scatters(cases);
  return cases.take();
}

}  // namespace tenon::testing
