// A stand-in for nvJPEG, chosen with TENON_NVJPEG. It decodes with our own CPU decoder into the stand-in driver's
// memory, and holds its caller to the order of calls that nvJPEG documents. Each batch adds a line to the file that
// TENON_STAND_IN_JPEG_LOG names.
#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "media/image.h"
#include "tenon/error.h"

namespace {

constexpr int kInvalidParameter = 2, kBadJpeg = 3;

struct State {
  int batch = 0;
};

struct Planes {
  uint8_t* starts[4];
  size_t pitches[4];
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvjpegCreateEx(int, void*, void*, unsigned, int** handle) {
  *handle = new int;
  return 0;
}

int nvjpegDestroy(const int* handle) {
  delete handle;
  return 0;
}

int nvjpegJpegStateCreate(int*, void** state) {
  *state = new State;
  return 0;
}

int nvjpegJpegStateDestroy(void* state) {
  delete static_cast<State*>(state);
  return 0;
}

int nvjpegDecodeBatchedInitialize(int*, void* state, int batch, int, int output_format) {
  static_cast<State*>(state)->batch = batch;
  return output_format == 5 ? 0 : kInvalidParameter;
}

int nvjpegDecodeBatched(int*, void* state, const std::byte* const* files, const size_t* lengths, void* outputs, void*) {
  int& batch = static_cast<State*>(state)->batch;
  if (batch == 0) std::abort();
  try {
    for (int i = 0; i < batch; ++i) {
      const tenon::Image image = tenon::decode_image({nullptr, {files[i], lengths[i]}}, "");
      const Planes& planes = static_cast<Planes*>(outputs)[i];
      const size_t row_bytes = size_t{3} * image.width;
      for (int y = 0; y < image.height; ++y) {
        std::copy_n(&image.pixels[y * row_bytes], row_bytes, planes.starts[0] + y * planes.pitches[0]);
      }
    }
  } catch (const tenon::Error&) {
    batch = 0;
    return kBadJpeg;
  }
  if (const char* log = std::getenv("TENON_STAND_IN_JPEG_LOG")) std::ofstream(log, std::ios::app) << batch << '\n';
  return 0;
}
}
#pragma GCC visibility pop
