// What the pipeline's own two kernels compute. They belong to no engine and may need no compiler, so the library holds
// them as PTX: after a change here, run `python -m tools.picture_kernels`. The CPU runs the same functions, and NVRTC
// compiles this file, so it includes nothing. Addresses are in the memory of whatever runs them, and are trusted.
#pragma once

#ifdef __CUDACC_RTC__
#define TENON_PICTURE __device__ __forceinline__
#else
#define TENON_PICTURE inline
#endif

namespace tenon::pictures {

template <class T>
TENON_PICTURE T* pointer_to(unsigned long long address) {
  return reinterpret_cast<T*>(address);
}

template <class T>
TENON_PICTURE T clamped(T value, T low, T high) {
  return value < low ? low : value > high ? high : value;
}

/// A decoder's NV12 or P016 surface to upright RGB with no gaps. Like FFmpeg, it takes the nearest chroma.
struct VideoToRgb {
  unsigned long long luma, chroma;
  unsigned long long rgb;  ///< Aligned to four bytes, with room for a whole number of groups.
  int pitch_bytes, sample_bytes;
  int width, height;  ///< Upright.
  /// The upright pixel (x, y) is the stored one (left + xx x + xy y, top + yx x + yy y).
  int left, xx, xy, top, yx, yy;
  float black, no_color;  ///< As samples.
  float luma_gain, red_from_v, green_from_u, green_from_v, blue_from_u;
};

/// The pixels of one thread, which fill three words.
constexpr int kGroupPixels = 4;

TENON_PICTURE float video_sample(const VideoToRgb& job, unsigned long long plane, int column, int row) {
  const unsigned long long start = plane + static_cast<unsigned long long>(row) * job.pitch_bytes;
  return job.sample_bytes == 1 ? pointer_to<unsigned char>(start)[column] : pointer_to<unsigned short>(start)[column];
}

TENON_PICTURE unsigned nearest_level(float value) { return static_cast<unsigned>(clamped(value + 0.5F, 0.0F, 255.0F)); }

TENON_PICTURE unsigned rgb_at(const VideoToRgb& job, int x, int y) {
  const int column = job.left + job.xx * x + job.xy * y, row = job.top + job.yx * x + job.yy * y;
  const float gray = (video_sample(job, job.luma, column, row) - job.black) * job.luma_gain;
  const float u = video_sample(job, job.chroma, column & ~1, row >> 1) - job.no_color;
  const float v = video_sample(job, job.chroma, column | 1, row >> 1) - job.no_color;
  return nearest_level(gray + job.red_from_v * v) |
         nearest_level(gray + job.green_from_u * u + job.green_from_v * v) << 8 |
         nearest_level(gray + job.blue_from_u * u) << 16;
}

TENON_PICTURE int threads_of(const VideoToRgb& job) {
  return (job.width * job.height + kGroupPixels - 1) / kGroupPixels;
}

TENON_PICTURE void run_thread(const VideoToRgb& job, int thread) {
  int y = thread * kGroupPixels / job.width, x = thread * kGroupPixels - y * job.width;
  unsigned pixels[kGroupPixels];
  for (unsigned& pixel : pixels) {
    pixel = rgb_at(job, x, y < job.height ? y : 0);
    if (++x == job.width) x = 0, ++y;
  }
  unsigned* words = pointer_to<unsigned>(job.rgb) + 3LL * thread;
  words[0] = pixels[0] | pixels[1] << 24;
  words[1] = pixels[1] >> 8 | pixels[2] << 16;
  words[2] = pixels[2] >> 16 | pixels[3] << 8;
}

enum Element : int { kFloat32, kFloat16, kBfloat16, kInt64, kInt32, kUint8 };

enum MapUse : int {
  kBestClass,   ///< Of the channels, each resized bilinearly.
  kOverLimit,   ///< 1 where the one channel, resized bilinearly, exceeds `limit`, and else 0.
  kGivenClass,  ///< The nearest element.
  kDepth,       ///< Resized bicubically.
};

/// Stands for a score that is not finite, or a class that is out of range.
constexpr unsigned short kNoClass = 65'535;

/// A network's map of one image to the size of its frame, as PyTorch's `interpolate` without `align_corners`.
struct MapToFrame {
  unsigned long long map;
  unsigned long long result;                      ///< A float for each pixel with kDepth, and otherwise a uint16.
  long long channel_step, row_step, column_step;  ///< In elements.
  Element element;
  MapUse use;
  int channels, rows, columns;
  int width, height;
  /// The centre of the frame's column x is at left + (x + 0.5) * across in the map, where elements have whole numbers.
  float left, across, top, down;
  float limit;
};

TENON_PICTURE float from_bits(unsigned bits) {
#ifdef __CUDACC_RTC__
  return __uint_as_float(bits);
#else
  return __builtin_bit_cast(float, bits);
#endif
}

TENON_PICTURE float from_float16(unsigned bits) {
  const unsigned sign = (bits & 0x8000) << 16, rest = (bits & 0x7FFF) << 13;
  // The product moves the exponent to float32's bias, and is exact for subnormal numbers too.
  return (bits & 0x7C00) == 0x7C00 ? from_bits(sign | rest | 0x7F800000) : from_bits(sign | rest) * 0x1p112F;
}

TENON_PICTURE float element_at(const MapToFrame& job, long long place) {
  switch (job.element) {
    case kFloat32: return pointer_to<float>(job.map)[place];
    case kFloat16: return from_float16(pointer_to<unsigned short>(job.map)[place]);
    default: return from_bits(static_cast<unsigned>(pointer_to<unsigned short>(job.map)[place]) << 16);
  }
}

/// Of the nearest element that there is.
TENON_PICTURE long long place_of(const MapToFrame& job, int column, int row) {
  return clamped(row, 0, job.rows - 1) * job.row_step + clamped(column, 0, job.columns - 1) * job.column_step;
}

TENON_PICTURE int whole_part(float value) { return static_cast<int>(value) - (value < static_cast<int>(value)); }

/// Keys' cubic with a = -0.75.
TENON_PICTURE float cubic_weight(float offset) {
  const float x = offset < 0 ? -offset : offset;
  return x <= 1 ? (1.25F * x - 2.25F) * x * x + 1 : ((3.75F - 0.75F * x) * x - 6) * x + 3;
}

TENON_PICTURE float bicubic(const MapToFrame& job, float x, float y) {
  const int left = whole_part(x) - 1, top = whole_part(y) - 1;
  float sum = 0;
  for (int tap = 0; tap < 16; ++tap) {
    const int column = left + tap % 4, row = top + tap / 4;
    sum += cubic_weight(x - column) * cubic_weight(y - row) * element_at(job, place_of(job, column, row));
  }
  return sum;
}

TENON_PICTURE unsigned short given_class(const MapToFrame& job, float x, float y) {
  const long long place = place_of(job, whole_part(x + 0.5F), whole_part(y + 0.5F));
  const long long given = job.element == kInt64   ? pointer_to<long long>(job.map)[place]
                          : job.element == kInt32 ? pointer_to<int>(job.map)[place]
                                                  : pointer_to<unsigned char>(job.map)[place];
  return given >= 0 && given < kNoClass ? static_cast<unsigned short>(given) : kNoClass;
}

TENON_PICTURE unsigned short scored_class(const MapToFrame& job, float x, float y) {
  const int left = whole_part(x), top = whole_part(y);
  const float right = x - left, below = y - top;
  const long long a = place_of(job, left, top), b = place_of(job, left + 1, top);
  const long long c = place_of(job, left, top + 1), d = place_of(job, left + 1, top + 1);
  float best = 0;
  int best_channel = 0;
  for (int channel = 0; channel < job.channels; ++channel) {
    const long long start = channel * job.channel_step;
    const float score = (1 - below) * ((1 - right) * element_at(job, start + a) + right * element_at(job, start + b)) +
                        below * ((1 - right) * element_at(job, start + c) + right * element_at(job, start + d));
    if (!(score * 0 == 0)) return kNoClass;
    if (channel == 0 || score > best) best = score, best_channel = channel;
  }
  return static_cast<unsigned short>(job.use == kOverLimit ? (best > job.limit ? 1 : 0) : best_channel);
}

TENON_PICTURE int threads_of(const MapToFrame& job) { return job.width * job.height; }

TENON_PICTURE void run_thread(const MapToFrame& job, int thread) {
  const int row = thread / job.width, column = thread - row * job.width;
  const float x = clamped(job.left + (column + 0.5F) * job.across, -1.0F, static_cast<float>(job.columns));
  const float y = clamped(job.top + (row + 0.5F) * job.down, -1.0F, static_cast<float>(job.rows));
  if (job.use == kDepth) {
    pointer_to<float>(job.result)[thread] = bicubic(job, x, y);
  } else {
    pointer_to<unsigned short>(job.result)[thread] =
        job.use == kGivenClass ? given_class(job, x, y) : scored_class(job, x, y);
  }
}

#ifdef __CUDACC_RTC__
template <class Job>
TENON_PICTURE void run_in_grid(const Job& job) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < threads_of(job)) run_thread(job, thread);
}

extern "C" __global__ void tenon_video_to_rgb(VideoToRgb job) { run_in_grid(job); }
extern "C" __global__ void tenon_map_to_frame(MapToFrame job) { run_in_grid(job); }
#endif

}  // namespace tenon::pictures
