// The functions of tensor.h that visit every element.
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/tensor.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace tenon {
namespace {

template <class T>
constexpr bool kIsNarrowFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16> || std::is_same_v<T, Float8>;

template <class To, class From>
To convert_element(From value) {
  if constexpr (kIsNarrowFloat<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (kIsNarrowFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<std::is_same_v<To, uint64_t>, uint64_t, int64_t>;
    constexpr Wide kLowest = std::numeric_limits<Wide>::min(), kHighest = std::numeric_limits<Wide>::max();
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(kLowest)) return static_cast<To>(kLowest);
    return static_cast<To>(value >= static_cast<From>(kHighest) ? kHighest : static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void convert_elements(const From* __restrict from, To* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = convert_element<To>(from[i]);
}

#ifdef __x86_64__
bool has_f16c() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __builtin_cpu_supports("avx") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

__attribute__((target("avx,f16c"))) void widen_with_f16c(const Half* from, float* to, int64_t count) {
  constexpr int64_t kLanes = 8;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  for (; i < count; ++i) to[i] = static_cast<float>(from[i]);
}
#endif

/// SplitMix64's output function: well-mixed bits from a counter.
uint64_t mix(uint64_t counter) {
  counter *= 0x9E3779B97F4A7C15;
  counter = (counter ^ counter >> 30) * 0xBF58476D1CE4E5B9;
  counter = (counter ^ counter >> 27) * 0x94D049BB133111EB;
  return counter ^ counter >> 31;
}

}  // namespace

void convert(DType from_type, const std::byte* from, DType to_type, std::byte* to, int64_t count) {
#ifdef __x86_64__
  static const bool use_f16c = has_f16c();
  if (use_f16c && from_type == DType::kF16 && to_type == DType::kF32)
    return widen_with_f16c(reinterpret_cast<const Half*>(from), reinterpret_cast<float*>(to), count);
#endif
  visit_dtype(from_type, [&]<class From>(From) {
    visit_dtype(to_type, [&]<class To>(To) {
      convert_elements(reinterpret_cast<const From*>(from), reinterpret_cast<To*>(to), count);
    });
  });
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = Tensor::uninitialized(dtype, tensor.shape());
  convert(tensor.dtype(), tensor.data(), dtype, result.data(), tensor.count());
  return result;
}

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint64_t seed, double low, double high) {
  Tensor result = Tensor::uninitialized(dtype, std::move(shape));
  if (dtype == DType::kBool) low = 0, high = 1;
  if (is_unsigned(dtype)) low = std::max(low, 0.0);
  uint64_t counter = mix(seed + 1);
  visit_dtype(dtype, [&]<class T>(T) {
    for (T& element : result.elements<T>()) {
      const double unit = static_cast<double>(mix(++counter) >> 40) * 0x1p-24;
      element = convert_element<T>(std::is_integral_v<T> ? std::floor(low + unit * (high - low + 1))
                                                         : low + unit * (high - low));
    }
  });
  return result;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.shape() != expected.shape()) return kInfinity;
  const Tensor wide_actual = convert(actual, DType::kF64), wide_expected = convert(expected, DType::kF64);
  const auto got = wide_actual.elements<double>(), wanted = wide_expected.elements<double>();
  double difference = 0, norm = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      difference += (got[i] - wanted[i]) * (got[i] - wanted[i]);
      norm += wanted[i] * wanted[i];
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return kInfinity;
    }
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

}  // namespace tenon
