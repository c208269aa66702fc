#pragma once

#include <cuda.h>

#include <string>

#include "base/format.h"

namespace tenon {

/// As nvidia-smi prints it, without "GPU-".
inline std::string uuid_text(const CUuuid& uuid) {
  std::string text;
  for (int i = 0; i < 16; ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

}  // namespace tenon
