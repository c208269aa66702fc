// Eigen's matrix product, for the files that compile it for one instruction set each. Every such file first renames
// Eigen's namespace: otherwise the linker could give a caller a copy of some template that its processor cannot run.
#pragma once

#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_DEBUG
#define EIGEN_NO_IO
#include <Eigen/Core>

#include "cpu/gemm.h"

namespace tenon::cpu {

static void multiply_add_with_eigen(const Gemm<float>& gemm) {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  const Eigen::Map<const Matrix, Eigen::Unaligned, Stride> a(gemm.a, gemm.rows, gemm.depth, Stride(gemm.a_stride));
  const Eigen::Map<const Matrix, Eigen::Unaligned, Stride> b(gemm.b, gemm.depth, gemm.columns, Stride(gemm.b_stride));
  Eigen::Map<Matrix, Eigen::Unaligned, Stride> c(gemm.c, gemm.rows, gemm.columns, Stride(gemm.c_stride));
  c.noalias() += a * b;
}

}  // namespace tenon::cpu
