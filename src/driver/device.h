// Which GPUs there are. A device is a number in CUDA's order, which CUDA_VISIBLE_DEVICES changes.
#pragma once

#include <string>
#include <string_view>

#include "base/device_info.h"

namespace tenon {

/// Whether a usable driver and at least one GPU are there. Never throws.
bool has_gpu();
/// The cause and the cure, or empty if there is a GPU.
std::string why_no_gpu();

// These throw kNoDevice with that message, or with a list of the GPUs that exist.

int device_count();
/// Does not create a CUDA context.
const DeviceInfo& device_info(int device);
/// The device that "cuda", "cuda:N", a UUID ("GPU-..." or a unique start of one) or a PCI address names. Throws
/// kInvalidArgument for text of any other form.
int find_device(std::string_view text);

}  // namespace tenon
