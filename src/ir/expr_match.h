// Questions that rewrite rules ask of an expression's outermost part.
#pragma once

#include "ir/expr.h"

namespace tenon {

inline bool is_apply(const Expr& expr, ScalarOp op) { return expr->kind == Expr::Kind::kApply && expr->op == op; }
inline bool is_literal(const Expr& expr) { return expr->kind == Expr::Kind::kConstant; }
/// For an expression of a float type.
inline bool is_literal(const Expr& expr, double value) { return is_literal(expr) && expr->real == value; }

}  // namespace tenon
