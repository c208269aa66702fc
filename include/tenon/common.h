// Names that the runtime's API shares with the layers under it.
#pragma once

#include <string_view>

struct CUstream_st;

namespace tenon {

/// A `cudaStream_t` or `CUstream` of the device's primary context, which is the one CUDA's runtime and PyTorch use.
/// Null is the default stream.
using StreamHandle = CUstream_st*;

/// The model itself. An engine's other programs are stages around it, such as "preprocess".
constexpr std::string_view kNetworkProgram = "network";

}  // namespace tenon
