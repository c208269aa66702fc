#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/dim.h"
#include "base/dtype.h"
#include "ir/scalar_ops.h"

namespace tenon {

/// The type that elements of `stored` are computed in: float32 for the narrower floats, otherwise `stored` itself.
DType computed_type(DType stored);

/// What a Map computes for one element: an immutable expression whose parts may be shared. Its type is always a
/// computed type, so an expression stays valid when a tensor's storage changes between float32 and a narrower float.
/// Building an ill-typed one throws kInvalidArgument.
class Expr {
 public:
  enum class Kind : uint8_t {
    kInput,     ///< Input `index` of the map, at the output element's position, broadcast.
    kFetch,     ///< Input `index` at the int64 position `operands`, one per axis, each clamped into the tensor.
                ///< Zero if the tensor is empty.
    kIndex,     ///< The output element's position along axis `index`, as int64.
    kSize,      ///< The value of `size`, as int64.
    kConstant,  ///< `real` for a float type, else `integer`.
    kCast,      ///< operands[0] converted to `cast_to` as by `convert`, then widened to its computed type.
    kSelect,    ///< operands[0] ? operands[1] : operands[2].
    kApply,     ///< `op` on the operands.
  };

  struct Data {
    Kind kind = Kind::kConstant;
    DType type = DType::kF32;
    ScalarOp op = ScalarOp::kAdd;
    DType cast_to = DType::kF32;
    int index = 0;
    double real = 0;
    int64_t integer = 0;
    Dim size;
    std::vector<Expr> operands;
    int depth = 1;  ///< The longest chain of operands, counting this one.
  };

  static Expr input(int index, DType stored);
  static Expr fetch(int index, DType stored, std::vector<Expr> position);
  static Expr index(int axis);
  /// A constant if `size` is one.
  static Expr size(const Dim& size);
  /// `value` converted to the computed type of `dtype`.
  static Expr constant(DType dtype, double value);
  static Expr integer(int64_t value, DType dtype = DType::kI64);

  const Data* operator->() const { return data_.get(); }
  const Data& operator*() const { return *data_; }
  DType type() const { return data_->type; }
  /// A constant of this expression's type.
  Expr like(double value) const { return constant(type(), value); }

  explicit Expr(Data data);

 private:
  std::shared_ptr<const Data> data_;
};

Expr apply(ScalarOp op, const Expr& a);
Expr apply(ScalarOp op, const Expr& a, const Expr& b);
/// `a` itself where that changes nothing.
Expr cast(const Expr& a, DType dtype);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

/// An expression in the order of evaluation, with equal parts merged. The last step is the result.
struct TapeStep {
  Expr expr;
  std::vector<int> operands;  ///< Earlier steps.
};
std::vector<TapeStep> to_tape(const Expr& expr);

/// Rebuilds `expr` from the leaves up. `change` sees each distinct part once, with its operands already rebuilt, and
/// returns it or a replacement of the same type.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& change);

/// Such as "max(add(in0, in1), 0)"; shared parts are named, so the length is linear in the tape's.
std::string to_string(const Expr& expr);

}  // namespace tenon
