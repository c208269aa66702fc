#include "runtime/tensor_map.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tenon {
namespace {

constexpr int kMostAxes = 5;

CUtensorMapDataType data_type_of(const TensorMapRecipe& recipe) {
  switch (recipe.dtype) {
    case DType::kF16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case DType::kBF16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case DType::kF32: return recipe.round_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case DType::kF64: return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    case DType::kI32: return CU_TENSOR_MAP_DATA_TYPE_INT32;
    case DType::kU32: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    case DType::kI64: return CU_TENSOR_MAP_DATA_TYPE_INT64;
    case DType::kU64: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    default: return size_of(recipe.dtype) == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  }
}

CUtensorMapSwizzle swizzle_of(const TensorMapRecipe& recipe) {
  switch (recipe.swizzle_bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

template <class T, class From>
std::array<T, kMostAxes> widened(const std::vector<From>& values) {
  std::array<T, kMostAxes> result = {};
  std::copy(values.begin(), values.end(), result.begin());
  return result;
}

/// Drivers up to CUDA 13.1 set bit 85 of a map even when its tensor spans under 128 KiB, and Blackwell then forms wrong
/// addresses for out-of-bounds elements. Hopper ignores the bit. CUTLASS (copy_traits_sm90_im2col.hpp) and Triton clear
/// it under the same conditions.
void correct_small_tensor(int element_bytes, std::span<const int64_t> sizes, std::span<const int64_t> strides_bytes,
                          CUtensorMap& map) {
  if (driver().version > 13010) return;
  int64_t span_bytes = checked_multiply(sizes[0], element_bytes);
  for (size_t axis = 1; axis < sizes.size(); ++axis)
    span_bytes = checked_add(span_bytes, checked_multiply(sizes[axis] - 1, strides_bytes[axis - 1]));
  if (span_bytes < 128 * 1024) map.opaque[1] &= ~(uint64_t{1} << 21);
}

}  // namespace

void encode_tensor_map(const TensorMapRecipe& recipe, CUdeviceptr address, std::span<const int64_t> symbols,
                       CUtensorMap& map) {
  const std::vector<int64_t> sizes = evaluate(recipe.sizes, symbols);
  const std::vector<int64_t> strides_bytes = evaluate(recipe.strides_bytes, symbols);
  const auto rank = static_cast<cuuint32_t>(sizes.size());
  const auto extent = widened<cuuint64_t>(sizes);
  const auto strides = widened<cuuint64_t>(strides_bytes);
  const auto box = widened<cuuint32_t>(recipe.box);
  const auto steps = widened<cuuint32_t>(recipe.element_steps);
  auto* base = reinterpret_cast<void*>(address);
  const CUresult result =
      recipe.im2col
          ? driver().cuTensorMapEncodeIm2col(&map, data_type_of(recipe), rank, base, extent.data(), strides.data(),
                                             recipe.lower_corner.data(), recipe.upper_corner.data(), box[0], box[1],
                                             steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(recipe),
                                             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
          : driver().cuTensorMapEncodeTiled(&map, data_type_of(recipe), rank, base, extent.data(), strides.data(),
                                            box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(recipe),
                                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS)
    fail(ErrorCode::kDevice,
         "the driver refused a tensor map of {}[{}] at {:#x} with strides [{}], box [{}], steps [{}], corners [{}] and "
         "[{}], and swizzle {}: {}",
         name_of(recipe.dtype), join(sizes, ", "), address, join(strides_bytes, ", "), join(recipe.box, ", "),
         join(recipe.element_steps, ", "), join(recipe.lower_corner, ", "), join(recipe.upper_corner, ", "),
         recipe.swizzle_bytes, describe(result));
  correct_small_tensor(size_of(recipe.dtype), sizes, strides_bytes, map);
}

}  // namespace tenon
