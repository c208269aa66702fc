#include "ir/expr.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/tensor.h"

namespace tenon {
namespace {

using Kind = Expr::Kind;

/// Walking and freeing an expression recurse once per level.
constexpr int kMaxDepth = 4096;

bool is_in(Domain domain, DType type) {
  switch (domain) {
    case Domain::kFloat: return is_float(type);
    case Domain::kNumber: return type != DType::kBool;
    case Domain::kInteger: return is_integer(type);
    case Domain::kBits: return !is_float(type);
    case Domain::kAny: return true;
  }
  return false;
}

Expr apply_to(ScalarOp op, std::vector<Expr> operands) {
  const ScalarOpInfo& info = info_of(op);
  const DType type = operands.front().type();
  if (std::ssize(operands) != info.operands)
    fail(ErrorCode::kInvalidArgument, "{} takes {} operands, not {}", info.function, info.operands, operands.size());
  if (operands.back().type() != type)
    fail(ErrorCode::kInvalidArgument, "{} needs operands of one type, but got {} and {}", info.function, name_of(type),
         name_of(operands.back().type()));
  if (!is_in(info.domain, type)) fail(ErrorCode::kInvalidArgument, "{} does not take {}", info.function, name_of(type));
  return Expr(
      {.kind = Kind::kApply, .type = info.gives_bool ? DType::kBool : type, .op = op, .operands = std::move(operands)});
}

Expr constant_from(const Tensor& scalar) {
  if (is_float(scalar.dtype())) return Expr({.type = scalar.dtype(), .real = to_doubles(scalar).front()});
  return Expr({.type = scalar.dtype(), .integer = to_integers(scalar).front()});
}

class TapeWriter {
 public:
  int write(const Expr& expr) {
    if (const auto seen = step_by_address_.find(&*expr); seen != step_by_address_.end()) return seen->second;
    std::vector<int> operands;
    operands.reserve(expr->operands.size());
    for (const Expr& operand : expr->operands) operands.push_back(write(operand));
    const auto [entry, is_new] = step_by_content_.try_emplace(content_of(*expr, operands), std::ssize(tape_));
    if (is_new) tape_.push_back({expr, std::move(operands)});
    return step_by_address_[&*expr] = entry->second;
  }

  std::vector<TapeStep> take() { return std::move(tape_); }

 private:
  /// Floats compare by their bits, which tells 0 from -0 and finds a NaN again.
  static std::vector<int64_t> content_of(const Expr::Data& data, const std::vector<int>& operands) {
    std::vector<int64_t> content = {static_cast<int64_t>(data.kind),
                                    static_cast<int64_t>(data.type),
                                    static_cast<int64_t>(data.op),
                                    static_cast<int64_t>(data.cast_to),
                                    data.index,
                                    std::bit_cast<int64_t>(data.real),
                                    data.integer};
    for (const int operand : operands) content.push_back(operand);
    if (data.kind != Kind::kSize) return content;
    for (const auto& [op, operand] : data.size.to_postfix()) {
      content.push_back(static_cast<int64_t>(op));
      content.push_back(operand);
    }
    return content;
  }

  std::vector<TapeStep> tape_;
  std::unordered_map<const Expr::Data*, int> step_by_address_;
  std::map<std::vector<int64_t>, int> step_by_content_;
};

std::string step_text(const Expr::Data& step, const std::string& operands) {
  switch (step.kind) {
    case Kind::kInput: return format("in{}", step.index);
    case Kind::kFetch: return format("in{}[{}]", step.index, operands);
    case Kind::kIndex: return format("index{}", step.index);
    case Kind::kSize: return format("size({})", step.size.to_string());
    case Kind::kConstant:
      if (step.type == DType::kF32) return format("{}", static_cast<float>(step.real));
      if (step.type == DType::kF64) return format("{}", step.real);
      if (step.type == DType::kU64) return format("{}", static_cast<uint64_t>(step.integer));
      return format("{}", step.integer);
    case Kind::kCast: return format("{}({})", name_of(step.cast_to), operands);
    case Kind::kSelect: return format("select({})", operands);
    case Kind::kApply: return format("{}({})", info_of(step.op).function, operands);
  }
  return {};
}

}  // namespace

DType computed_type(DType stored) {
  return stored == DType::kF16 || stored == DType::kBF16 || stored == DType::kF8E4M3 ? DType::kF32 : stored;
}

Expr::Expr(Data data) {
  data.depth = 1;
  for (const Expr& operand : data.operands) data.depth = std::max(data.depth, operand->depth + 1);
  if (data.depth > kMaxDepth)
    fail(ErrorCode::kUnsupported, "an elementwise formula is more than {} operations deep. Split it", kMaxDepth);
  data_ = std::make_shared<const Data>(std::move(data));
}

Expr Expr::input(int index, DType stored) {
  return Expr({.kind = Kind::kInput, .type = computed_type(stored), .index = index});
}

Expr Expr::fetch(int index, DType stored, std::vector<Expr> position) {
  for (const Expr& coordinate : position)
    if (coordinate.type() != DType::kI64)
      fail(ErrorCode::kInvalidArgument, "a position must be int64, not {}", name_of(coordinate.type()));
  return Expr({.kind = Kind::kFetch, .type = computed_type(stored), .index = index, .operands = std::move(position)});
}

Expr Expr::index(int axis) { return Expr({.kind = Kind::kIndex, .type = DType::kI64, .index = axis}); }

Expr Expr::size(const Dim& size) {
  return size.is_constant() ? integer(size.constant()) : Expr({.kind = Kind::kSize, .type = DType::kI64, .size = size});
}

Expr Expr::constant(DType dtype, double value) {
  return constant_from(tensor_from_doubles(computed_type(dtype), {}, {&value, 1}));
}

Expr Expr::integer(int64_t value, DType dtype) {
  return constant_from(tensor_from_integers(computed_type(dtype), {}, {&value, 1}));
}

Expr apply(ScalarOp op, const Expr& a) { return apply_to(op, {a}); }
Expr apply(ScalarOp op, const Expr& a, const Expr& b) { return apply_to(op, {a, b}); }

Expr cast(const Expr& a, DType dtype) {
  if (a.type() == dtype || (a->kind == Kind::kCast && a->cast_to == dtype)) return a;
  return Expr({.kind = Kind::kCast, .type = computed_type(dtype), .cast_to = dtype, .operands = {a}});
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (condition.type() != DType::kBool || if_true.type() != if_false.type())
    fail(ErrorCode::kInvalidArgument, "select needs a bool and two values of one type, but got {}, {} and {}",
         name_of(condition.type()), name_of(if_true.type()), name_of(if_false.type()));
  return Expr({.kind = Kind::kSelect, .type = if_true.type(), .operands = {condition, if_true, if_false}});
}

Expr operator+(const Expr& a, const Expr& b) { return apply(ScalarOp::kAdd, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return apply(ScalarOp::kSubtract, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return apply(ScalarOp::kMultiply, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return apply(ScalarOp::kDivide, a, b); }
Expr operator-(const Expr& a) { return apply(ScalarOp::kNegate, a); }
Expr operator<(const Expr& a, const Expr& b) { return apply(ScalarOp::kLess, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return apply(ScalarOp::kLessEqual, a, b); }
Expr operator&(const Expr& a, const Expr& b) { return apply(ScalarOp::kAnd, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return apply(ScalarOp::kOr, a, b); }
Expr operator!(const Expr& a) { return apply(ScalarOp::kXor, a, Expr::integer(1, DType::kBool)); }
Expr min(const Expr& a, const Expr& b) { return apply(ScalarOp::kMin, a, b); }
Expr max(const Expr& a, const Expr& b) { return apply(ScalarOp::kMax, a, b); }

std::vector<TapeStep> to_tape(const Expr& expr) {
  TapeWriter writer;
  writer.write(expr);
  return writer.take();
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  std::vector<Expr> rebuilt;
  for (const TapeStep& step : to_tape(expr)) {
    Expr::Data data = *step.expr;
    for (size_t i = 0; i < step.operands.size(); ++i) data.operands[i] = rebuilt[step.operands[i]];
    rebuilt.push_back(change(Expr(std::move(data))));
    TENON_ASSERT(rebuilt.back().type() == step.expr.type());
  }
  return rebuilt.back();
}

std::string to_string(const Expr& expr) {
  const std::vector<TapeStep> tape = to_tape(expr);
  std::vector<int> readers(tape.size());
  for (const TapeStep& step : tape)
    for (const int operand : step.operands) ++readers[operand];

  std::string definitions;
  int named = 0;
  std::vector<std::string> texts;
  for (size_t i = 0; i < tape.size(); ++i) {
    texts.push_back(step_text(*tape[i].expr, join(tape[i].operands, ", ", [&](int step) { return texts[step]; })));
    if (readers[i] < 2 || tape[i].operands.empty()) continue;
    definitions += format("t{} = {}; ", named, texts[i]);
    texts[i] = format("t{}", named++);
  }
  return definitions + texts.back();
}

}  // namespace tenon
