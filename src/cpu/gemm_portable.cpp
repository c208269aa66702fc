#define Eigen TenonEigenPortable
#include "cpu/gemm_eigen.h"

void tenon::cpu::multiply_add_portable(const Gemm<float>& gemm) { multiply_add_with_eigen(gemm); }
