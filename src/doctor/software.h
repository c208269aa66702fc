#pragma once

#include <array>

#include "platform/places.h"

namespace tenon::doctor {

enum class Product : uint8_t { kToolkit, kRuntime, kNvrtc, kCupti, kCudnn, kTensorRt, kDriver };

struct ProductNames {
  std::string_view key;
  std::string_view title;
  std::string_view file;  ///< Without its version.
};
/// In the order of Product.
constexpr auto kProducts = std::to_array<ProductNames>({{"toolkit", "CUDA toolkit", "nvcc"},
                                                        {"cudart", "CUDA runtime", "libcudart.so."},
                                                        {"nvrtc", "NVRTC", "libnvrtc.so."},
                                                        {"cupti", "CUPTI", "libcupti.so."},
                                                        {"cudnn", "cuDNN", "libcudnn.so."},
                                                        {"tensorrt", "TensorRT", "libnvinfer.so."},
                                                        {"libcuda", "Driver library", "libcuda.so."}});

/// One installed copy of a product.
struct Software {
  Product product = Product::kToolkit;
  std::string path;  ///< Of the library, or of a toolkit's nvcc.
  platform::Place place;
  std::string version;  ///< Empty if it is not known, as is the next when zero.
  int cuda = 0;         ///< The release of CUDA that it is of, or was built for.
  bool taken = false;   ///< By the loader, or for a toolkit by the shell.
  std::string load_error;

  const ProductNames& names() const { return kProducts.at(static_cast<size_t>(product)); }
  /// Whether a program that the user starts now may get it.
  bool in_use() const { return taken || place.active; }
  /// Such as "cuDNN 9.1.0 ('/usr/lib/libcudnn.so.9')".
  std::string label() const;
};

/// By product. Each library is asked for its version in a process of its own, so call this before any thread starts.
std::vector<Software> find_software(const platform::Loader& loader);

}  // namespace tenon::doctor
