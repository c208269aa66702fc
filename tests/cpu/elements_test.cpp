// Maps, views, reductions and whole runs.
#include "cpu/fixture.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
constexpr DType kF32 = DType::kF32;
constexpr std::array kNumberTypes = {DType::kF32, DType::kF16, DType::kBF16, DType::kF64, DType::kI8,  DType::kU8,
                                     DType::kI16, DType::kU16, DType::kI32,  DType::kU32, DType::kI64, DType::kU64};

TEST_F(Cpu, MapBroadcastsInEveryTypeAndAcrossChunks) {
  for (const DType dtype : kNumberTypes) {
    for (const int64_t size : {0, 1, 69, dtype == kF32 ? 4501 : 2}) {
      const Operand x = operand({3, size, 5}, dtype), row = operand({3, 1, 5}, dtype),
                    column = operand({1, size, 1}, dtype);
      const ValueId y = b.elementwise({x.id, row.id, column.id}, [](auto a) {
        return select(a[0] < a[1], a[0] * a[2], max(a[1], a[2]) + a[0].like(2));
      });
      expect_elements(
          y, [&](const Sizes& p) { return x[p] < row[p] ? x[p] * column[p] : std::max(row[p], column[p]) + 2; });
    }
  }
}

TEST_F(Cpu, MapComputesFunctions) {
  using Function = double (*)(double);
  const std::vector<double> arguments = {0.125, 0.5, 0.875, -0.75, 2.5};
  for (const DType dtype : {kF32, DType::kF64}) {
    for (const auto& row : std::vector<std::pair<ScalarOp, Function>>{
             {ScalarOp::kExp, std::exp},
             {ScalarOp::kExpm1, std::expm1},
             {ScalarOp::kLog, std::log},
             {ScalarOp::kLog1p, std::log1p},
             {ScalarOp::kSqrt, std::sqrt},
             {ScalarOp::kErf, std::erf},
             {ScalarOp::kSin, std::sin},
             {ScalarOp::kCos, std::cos},
             {ScalarOp::kTan, std::tan},
             {ScalarOp::kAsin, std::asin},
             {ScalarOp::kAcos, std::acos},
             {ScalarOp::kAtan, std::atan},
             {ScalarOp::kSinh, std::sinh},
             {ScalarOp::kCosh, std::cosh},
             {ScalarOp::kTanh, std::tanh},
             {ScalarOp::kAsinh, std::asinh},
             {ScalarOp::kAcosh, std::acosh},
             {ScalarOp::kAtanh, std::atanh},
             {ScalarOp::kCeil, std::ceil},
             {ScalarOp::kFloor, std::floor},
             {ScalarOp::kRound, std::nearbyint},
             {ScalarOp::kAbs, std::fabs},
             {ScalarOp::kSigmoid, [](double x) { return 0.5 + std::tanh(x / 2) / 2; }}}) {
      const ValueId y = b.elementwise({list(dtype, arguments)}, [&](auto a) { return apply(row.first, a[0]); });
      expect_elements(y, [&](const Sizes& p) { return row.second(arguments[p[0]]); }, dtype == kF32 ? 3e-7 : 1e-15);
    }
  }
}

TEST_F(Cpu, IntegersNeverTrap) {
  const auto of = [&](ScalarOp op) {
    const ValueId x = list(DType::kI32, {-7, 7, -0x1p31, 5}), y = list(DType::kI32, {2, 0, -1, 40});
    return to_integers(result(b.elementwise({x, y}, [&](auto a) { return apply(op, a[0], a[1]); })));
  };
  EXPECT_THAT(of(ScalarOp::kDivide), ElementsAre(-3, 0, INT32_MIN, 0));
  EXPECT_THAT(of(ScalarOp::kRemainder), ElementsAre(-1, 0, 0, 5));
  EXPECT_THAT(of(ScalarOp::kModulo), ElementsAre(1, 0, 0, 5));
  EXPECT_THAT(of(ScalarOp::kAdd), ElementsAre(-5, 7, INT32_MAX, 45));
  EXPECT_THAT(of(ScalarOp::kShiftLeft), ElementsAre(-28, 7, 0, 0));
  EXPECT_THAT(of(ScalarOp::kShiftRight), ElementsAre(-2, 7, -1, 0));
}

TEST_F(Cpu, MapCastsAndCombinesBools) {
  const ValueId x = list(kF32, {2049, -1.5, NAN, 0});
  EXPECT_THAT(
      to_integers(result(b.elementwise({x}, [](auto a) { return cast(cast(a[0], DType::kF16), DType::kI32); }))),
      ElementsAre(2048, -1, 0, 0));
  const ValueId y =
      b.elementwise({x}, [](auto a) { return apply(ScalarOp::kIsNan, a[0]) | !cast(a[0], DType::kBool); });
  EXPECT_THAT(to_integers(result(y)), ElementsAre(0, 0, 1, 1));
}

TEST_F(Cpu, MapFetchesAtClampedPositions) {
  for (const DType dtype : {kF32, DType::kF16, DType::kI8, DType::kF64}) {
    const Operand x = operand({40, 7}, dtype), empty = operand({0, 7}, dtype);
    const Expr element = Expr::fetch(0, dtype, {Expr::index(2) - Expr::integer(2), Expr::index(1) - Expr::index(0)});
    expect_elements(b.add(Map{element}, {x.id}, dtype, {3, 11, 45}), [&](const Sizes& p) {
      return x[{std::clamp<int64_t>(p[2] - 2, 0, 39), std::clamp<int64_t>(p[1] - p[0], 0, 6)}];
    });
    expect_elements(b.add(Map{element}, {empty.id}, dtype, {1, 2, 3}), [](const Sizes&) { return 0; });
  }
}

TEST_F(Cpu, ViewsMoveElements) {
  for (int trial = 0; trial < 100; ++trial) {
    Sizes shape(dice.between(1, 4));
    for (int64_t& size : shape) size = dice.pick({0, 1, 1, 2, 3, 3, 5, 7});
    if (trial == 0) shape = {211, 3, 67};
    const DType dtype = kNumberTypes[trial % kNumberTypes.size()];
    const Operand x = operand(shape, dtype);
    const std::vector<int> perm = dice.permutation(static_cast<int>(shape.size()));
    expect_elements(b.transpose(x.id, perm), [&](const Sizes& p) {
      Sizes from(p.size());
      for (size_t axis = 0; axis < p.size(); ++axis) from[perm[axis]] = p[axis];
      return x[from];
    });

    const int axis = perm[0];
    const int64_t size = shape[axis], step = dice.pick({1, 2, -1, -2}), start = step > 0 ? size / 3 : size - 1;
    const int64_t count = ceil_div(step > 0 ? size - start : size, std::abs(step));
    expect_elements(b.slice(x.id, axis, start, count, step), [&](Sizes p) {
      p[axis] = start + p[axis] * step;
      return x[p];
    });

    shape[axis] = dice.between(0, 2);
    const Operand tail = operand(shape, dtype);
    expect_elements(b.concat({x.id, tail.id}, axis), [&](Sizes p) {
      if (p[axis] < size) return x[p];
      p[axis] -= size;
      return tail[p];
    });
  }
}

TEST_F(Cpu, ReduceTakesAnyAxes) {
  for (int trial = 0; trial < 200; ++trial) {
    const Operand x =
        operand({dice.between(0, 2), dice.between(1, 2), dice.between(1, 3)}, dice.pick({kF32, DType::kF64}));
    std::vector<int> axes = dice.permutation(3);
    axes.resize(dice.below(4));
    Sizes box(3, 1);
    for (const int axis : axes) box[axis] = x.shape[axis];
    const int kind = dice.below(5);
    expect_elements(b.reduce(x.id, static_cast<Reduction>(kind), axes), [&](const Sizes& p) {
      double sum = 0, count = 0, product = 1, least = INFINITY, most = -INFINITY;
      for_each_position(box, [&](const Sizes& q) {
        const double element = x[{p[0] + q[0], p[1] + q[1], p[2] + q[2]}];
        sum += element, ++count, product *= element, least = std::min(least, element), most = std::max(most, element);
      });
      return std::array{sum, sum / std::max(count, 1.0), product, least, most}[kind];
    });
  }
}

TEST_F(Cpu, ReduceKeepsEachTypesRules) {
  const auto of = [&](Reduction reduction, DType dtype, const std::vector<double>& elements) {
    return to_doubles(result(b.reduce(list(dtype, elements), reduction, {0}))).front();
  };
  EXPECT_EQ(of(Reduction::kMax, DType::kI8, {}), -128);
  EXPECT_EQ(of(Reduction::kMin, DType::kU16, {}), 65535);
  EXPECT_EQ(of(Reduction::kMin, DType::kBool, {}), 1);
  EXPECT_EQ(of(Reduction::kMax, DType::kBool, {0, 1}), 1);
  EXPECT_EQ(of(Reduction::kMax, DType::kU64, {1, 0x1p63}), 0x1p63);
  EXPECT_EQ(of(Reduction::kSum, DType::kU8, {200, 100}), 44);
  EXPECT_EQ(of(Reduction::kMean, DType::kI32, {-3, -4}), -3);
  EXPECT_EQ(of(Reduction::kSum, DType::kF16, std::vector<double>(4096, 1)), 4096);
  EXPECT_TRUE(std::isnan(of(Reduction::kMax, kF32, {1, NAN, 2})));
}

TEST_F(Cpu, SoftmaxTakesAnyAxisAndLargeValues) {
  const Operand x = operand({3, 5, 7});
  for (const bool log : {false, true}) {
    for (int axis = 0; axis < 3; ++axis) {
      const ValueId raised = b.elementwise({x.id}, [](auto a) { return a[0] + a[0].like(1000); });
      const auto element = [&](const Sizes& p) {
        double sum = 0;
        Sizes q = p;
        for (q[axis] = 0; q[axis] < x.shape[axis]; ++q[axis]) sum += std::exp(x[q]);
        return log ? x[p] - std::log(sum) : std::exp(x[p]) / sum;
      };
      expect_elements(b.softmax(raised, axis, log), element, 3e-7);
    }
  }
}

TEST_F(Cpu, RunBindsSymbolsAndChecksInputs) {
  const Dim n = b.symbol("n", 0, 2, 4);
  const ValueId x = b.input("x", kF32, {n});
  b.output("same", x);
  b.output("countdown", b.add(Map{Expr::size(n) - Expr::index(0)}, {}, DType::kI64, {n}));
  const TensorMap outputs = cpu::run(graph, {{"x", Tensor(kF32, {3})}});
  EXPECT_THAT(to_integers(outputs.at("countdown")), ElementsAre(3, 2, 1));
  EXPECT_EQ(describe(outputs.at("same")), "float32[3]");
  EXPECT_EQ(cpu::run(graph, {{"x", Tensor()}}).at("countdown").count(), 0);
  error_of(ErrorCode::kInvalidArgument, [&] { cpu::run(graph, {{"x", Tensor(kF32, {5})}}); });
  error_of(ErrorCode::kInvalidArgument, [&] { cpu::run(graph, {}); });
}

}  // namespace
}  // namespace tenon::testing
