// Compiled with AVX2 and FMA, so it must hold nothing that other files share.
#ifdef __x86_64__
#define Eigen TenonEigenAvx2
#include "cpu/gemm_eigen.h"

void tenon::cpu::multiply_add_avx2(const Gemm<float>& gemm) { multiply_add_with_eigen(gemm); }
#endif
