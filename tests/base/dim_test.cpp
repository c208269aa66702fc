#include "base/dim.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <random>

#include "base/signature.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

using Opcode = DimInstruction::Op;
using Values = std::vector<int64_t>;
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max(), kLowest = std::numeric_limits<int64_t>::min();

class Dims : public ::testing::Test {
 protected:
  const std::vector<Symbol> symbols = {{0, "n", 1, 2, 6}, {1, "m", 0, 3, 5}, {2, "h", 8, 12, 15}};
  const Dim n{symbols[0]}, m{symbols[1]}, h{symbols[2]};
};

TEST_F(Dims, HaveOneFormPerPolynomial) {
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(n * m * 2, 2 * m * n);
  EXPECT_TRUE((n + m - n - m).is_constant());
  EXPECT_NE(n, m);
  EXPECT_EQ(Dim(Symbol{0, "fixed", 4, 4, 4}), 4);
  EXPECT_EQ(m.symbol(), 1);
  EXPECT_FALSE((2 * m).symbol());
}

TEST_F(Dims, DivideExactlyWhereTheyCan) {
  EXPECT_EQ(floor_div(12 * n * m, 3 * n), 4 * m);
  EXPECT_EQ(floor_div((n + 1) * (h - 2) * 6, (h - 2) * 2), 3 * n + 3);
  EXPECT_EQ(floor_div(4 * n + 3, 2), 2 * n + 1);
  EXPECT_EQ(ceil_div(n * h, n), h);
  EXPECT_EQ(floor_mod(6 * n + 4, 3), 1);
  EXPECT_EQ(floor_div(Dim(-7), 2), -4);
  EXPECT_EQ(ceil_div(Dim(7), -2), -3);
}

TEST_F(Dims, StridedLayersAgreeHoweverTheyAreWritten) {
  const Dim w(Symbol{0, "w", 32, 224, 1024});
  const auto halved = [](const Dim& size) { return floor_div(size + 2 - 3, 2) + 1; };
  EXPECT_EQ(halved(w), ceil_div(w, 2));
  EXPECT_EQ(halved(halved(halved(w))), ceil_div(w, 8));
}

TEST_F(Dims, UseTheSymbolsRanges) {
  EXPECT_EQ(min(n, h), n);
  EXPECT_EQ(max(n + m, m), n + m);
  EXPECT_EQ(min(n, kHighest), n);
  EXPECT_EQ(max(n, kLowest), n);
  EXPECT_EQ(floor_div(h, 8), 1);
  EXPECT_EQ(min(min(n, 3), 3), min(3, n));
  EXPECT_EQ((2 * n - m).min(), -3);
  EXPECT_EQ((2 * n - m).max(), 12);
}

TEST_F(Dims, PaddingToWholeWindowsCanBeCutOffAgain) {
  const Dim w(Symbol{0, "w", 32, 224, 1024});
  for (const Dim& size : {w, floor_div(w, 4), ceil_div(ceil_div(w, 4), 2) + 1}) {
    const Dim padding = floor_mod(7 - floor_mod(size, 7), 7);
    EXPECT_EQ(min(size + padding, size), size);
    EXPECT_EQ(max(padding, 0), padding);
    EXPECT_EQ(min(padding, 6), padding);
    EXPECT_NE(min(padding, 5), padding);
    EXPECT_NE(max(padding, 1), padding);
  }
}

TEST_F(Dims, Print) {
  EXPECT_EQ(to_string({2 * n + 1, 3, 1 - n * m, floor_div(h + 1, 2), min(n, 3)}),
            "[2*n + 1, 3, -n*m + 1, floor((h + 1)/2), min(n, 3)]");
  EXPECT_EQ(Dim(Symbol{0, "a\x1b", 1, 1, 2}).to_string(), "a\\x1b");
}

TEST_F(Dims, RefuseWhatHasNoValue) {
  error_of(ErrorCode::kInvalidArgument, [] { return Dim(kHighest) + 1; });
  error_of(ErrorCode::kInvalidArgument, [] { return floor_div(Dim(kLowest), -1); });
  error_of(ErrorCode::kInvalidArgument, [&] { return floor_div(n, 0); });
  error_of(ErrorCode::kInvalidArgument, [&] { return floor_div(h, m).evaluate(Values{1, 0, 8}); });
  error_of(ErrorCode::kInvalidArgument, [&] { return (n * kHighest).evaluate(Values{2, 0, 8}); });
  EXPECT_THAT(error_of(ErrorCode::kUnsupported, [&] { return (2 * n).constant(); }), HasSubstr("2*n"));
  error_of(ErrorCode::kUnsupported, [&] {
    for (Dim power = m;;) power = power * power;
  });
}

TEST_F(Dims, RefuseDamagedPrograms) {
  const DimInstruction one{Opcode::kConstant, 1};
  for (const std::vector<DimInstruction>& program : std::vector<std::vector<DimInstruction>>{
           {},
           {one, one},
           {one, {Opcode::kAdd}},
           {{Opcode::kSymbol, 3}},
           {{Opcode::kSymbol, -1}},
           {one, one, {static_cast<Opcode>(99)}},
           {one, {Opcode::kConstant, 0}, {Opcode::kFloorDivide}},
           std::vector<DimInstruction>(100000, one),
       })
    error_of(ErrorCode::kInvalidFile, [&] { return Dim::from_postfix(program, symbols); });
}

/// A dimension beside plain integer arithmetic for it, which gives nothing after a division by zero.
struct Sample {
  Dim dim;
  std::function<std::optional<int64_t>(const Values&)> value;
};

Sample random_sample(std::mt19937& random, const std::vector<Symbol>& symbols, int depth) {
  if (depth == 0 || random() % 5 == 0) {
    const size_t index = random() % 5;
    const int64_t constant = static_cast<int64_t>(random() % 13) - 4;
    if (index < symbols.size()) return {Dim(symbols[index]), [index](const Values& values) { return values[index]; }};
    return {constant, [constant](const Values&) { return constant; }};
  }
  const Sample a = random_sample(random, symbols, depth - 1), b = random_sample(random, symbols, depth - 1);
  const size_t op = random() % (b.dim == 0 ? 5 : 8);
  const Dim divisor = b.dim == 0 ? 1 : b.dim;
  const Shape dims = {a.dim + b.dim,
                      a.dim - b.dim,
                      a.dim * b.dim,
                      min(a.dim, b.dim),
                      max(a.dim, b.dim),
                      floor_div(a.dim, divisor),
                      ceil_div(a.dim, divisor),
                      floor_mod(a.dim, divisor)};
  return {dims[op], [=](const Values& values) -> std::optional<int64_t> {
            const std::optional<int64_t> x = a.value(values), y = b.value(values);
            if (!x || !y || (op >= 5 && *y == 0)) return std::nullopt;
            const double ratio = *y == 0 ? 0 : static_cast<double>(*x) / static_cast<double>(*y);
            const auto down = static_cast<int64_t>(std::floor(ratio)), up = static_cast<int64_t>(std::ceil(ratio));
            return Values{*x + *y, *x - *y, *x * *y, std::min(*x, *y), std::max(*x, *y), down, up, *x - down * *y}[op];
          }};
}

TEST_F(Dims, AgreeWithIntegerArithmetic) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto [dim, value] = random_sample(random, symbols, 3);
    SCOPED_TRACE(dim.to_string());
    ASSERT_EQ(Dim::from_postfix(dim.to_postfix(), symbols), dim);
    if (const std::optional<int64_t> expected = value({2, 3, 12})) {
      ASSERT_EQ(dim.typical(), *expected);
    }
    for (int point = 0; point < 12; ++point) {
      Values values;
      for (const Symbol& symbol : symbols) values.push_back(symbol.min + random() % (symbol.max - symbol.min + 1));
      const std::optional<int64_t> expected = value(values);
      if (!expected) continue;
      ASSERT_EQ(dim.evaluate(values), *expected);
      ASSERT_TRUE(dim.min() <= *expected && *expected <= dim.max());
      ASSERT_TRUE(!dim.is_multiple_of(2) || *expected % 2 == 0);
    }
  }
}

class Signatures : public Dims {
 protected:
  std::string binding_error(const std::vector<Values>& shapes) {
    return error_of(ErrorCode::kInvalidArgument, [&] { bind_symbols(signature, shapes); });
  }
  std::string ordering_error(const TensorMap& inputs) {
    return error_of(ErrorCode::kInvalidArgument, [&] { order_inputs(signature, inputs); });
  }

  const Signature signature{symbols, {{"x", DType::kF32, {n, 3, h}}, {"mask", DType::kBool, {n, m}}}, {}};
  const Tensor x{DType::kF32, {1, 3, 8}}, mask{DType::kBool, {1, 0}};
};

TEST_F(Signatures, BindSymbols) {
  EXPECT_EQ(bind_symbols(signature, std::vector<Values>{{6, 3, 8}, {6, 0}}), (Values{6, 0, 8}));
  EXPECT_EQ(binding_error({{7, 3, 8}, {7, 0}}),
            "the input 'x' must be float32[1..6, 3, 8..15], but has the shape [7, 3, 8]: the size 'n' is at most 6");
  EXPECT_THAT(binding_error({{1, 4, 8}, {1, 0}}), HasSubstr("[1, 4, 8]"));
  EXPECT_THAT(binding_error({{1, 3, 8}, {1}}), HasSubstr("'mask'"));
  EXPECT_THAT(binding_error({{1, 3, 8}, {2, 1}}), HasSubstr("'n' is 1 in the input 'x' but 2 in the input 'mask'"));
  EXPECT_THAT(binding_error({{1, 3, 8}}), HasSubstr("1 input shapes"));
}

TEST_F(Signatures, OrderInputs) {
  EXPECT_EQ(order_inputs(signature, {{"mask", mask}, {"x", x}})[0].data(), x.data());
  EXPECT_THAT(ordering_error({{"x", x}}), HasSubstr("'mask' is missing"));
  EXPECT_THAT(ordering_error({{"X", x}, {"mask", mask}}), HasSubstr("no input named 'X'; the model takes 'x' float32"));
  EXPECT_THAT(ordering_error({{"x", x}, {"mask", x}}), HasSubstr("Convert it to bool"));
}

}  // namespace
}  // namespace tenon::testing
