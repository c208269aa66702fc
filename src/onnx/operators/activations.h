// The activation functions that recurrent layers can also name.
#pragma once

#include "ir/expr.h"

namespace tenon::onnx {

Expr relu(const Expr& x);
Expr leaky_relu(const Expr& x, const Expr& slope);
Expr thresholded_relu(const Expr& x, double alpha);
Expr hard_sigmoid(const Expr& x, double alpha, double beta);
Expr elu(const Expr& x, double alpha);
Expr softsign(const Expr& x);
Expr softplus(const Expr& x);

}  // namespace tenon::onnx
