#include "pipeline/placement.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "media/image.h"
#include "pipeline/filter_taps.h"

namespace tenon {
namespace {

static_assert(static_cast<int>(PixelFormat::kNv12Bt709) == resample::kNv12Bt709);

// Positions then fit the matrix's fixed point anywhere in the largest crop.
constexpr double kLargestWarpFactor = 1 << 14;
constexpr double kLargestWarpOffset = 1 << 28;
constexpr int64_t kLargestPitch = int64_t{1} << 24;

/// One axis of a resize, whose pixel `start` is the output's first. Padding makes `start` negative.
struct ResizedAxis {
  int source = 0;
  int64_t resized = 0;
  int64_t start = 0;

  double step() const { return source / static_cast<double>(resized); }
  double origin() const { return static_cast<double>(start) * step(); }
};

int64_t crop_start(int64_t resized, int crop, CropRounding rounding) {
  const double margin = static_cast<double>(resized - crop) / 2;
  if (rounding == CropRounding::kDown) return static_cast<int64_t>(std::floor(margin));
  // torchvision pads a short image with the smaller half first.
  return static_cast<int64_t>(margin < 0 ? std::ceil(margin) : std::nearbyint(margin));
}

ResizedAxis resize_axis(const Frame& frame, const Preprocessing& preprocessing, int ImageSize::* axis) {
  const ImageSize size{frame.height, frame.width};
  const ImageSize crop = preprocessing.crop;
  if (preprocessing.fit == Fit::kLetterbox) {
    const double ratio = std::min(1.0 * crop.height / size.height, 1.0 * crop.width / size.width);
    // Halves go to the even side, as in Python.
    const int64_t resized = std::max<int64_t>(std::llrint(size.*axis * ratio), 1);
    return {size.*axis, resized, -((crop.*axis - resized) / 2)};
  }
  const int64_t wanted = preprocessing.resize.size.*axis;
  // The longer side is truncated, as in torchvision and Hugging Face.
  const int64_t resized =
      preprocessing.resize.shorter_side ? wanted * (size.*axis) / std::min(size.height, size.width) : wanted;
  return {size.*axis, resized, crop_start(resized, crop.*axis, preprocessing.crop_rounding)};
}

void set_table(Placement& placement, const std::vector<Taps>& rows, const std::vector<Taps>& columns) {
  placement.descriptor.sampling = resample::kFiltered;
  std::vector<int32_t>& table = placement.table;
  table.resize(3 * (rows.size() + columns.size()));
  size_t next = 0;
  for (const std::vector<Taps>* axis : {&rows, &columns}) {
    for (const Taps& taps : *axis) {
      table[next++] = taps.first;
      table[next++] = static_cast<int32_t>(taps.weights.size());
      table[next++] = static_cast<int32_t>(table.size());
      table.insert(table.end(), taps.weights.begin(), taps.weights.end());
    }
  }
}

/// The descriptor counts from the centres of pixels, and an Affine from their corners.
void set_matrix(Placement& placement) {
  const std::array<double, 6>& m = placement.to_source.m;
  const auto [x, y] = placement.to_source(0.5, 0.5);
  const std::array centred = {m[0], m[1], x - 0.5, m[3], m[4], y - 0.5};
  std::ranges::transform(centred, placement.descriptor.matrix,
                         [](double value) { return std::llround(std::ldexp(value, resample::kMatrixBits)); });
}

/// Shrinking by a whole factor reads the middle row of each group, or the middle two.
void skip_unread_rows(Placement& placement, const ResizedAxis& rows, int output_height) {
  const auto factor = static_cast<int>(rows.source / rows.resized);
  if (rows.source % rows.resized != 0 || factor < 3) return;
  const int64_t first = std::max<int64_t>(rows.start, 0);
  const int64_t end = std::min(rows.start + output_height, rows.resized);
  placement.rows = {static_cast<int>(first * factor) + (factor - 1) / 2, static_cast<int>(end - first), factor,
                    2 - factor % 2};
}

void place_resized(Placement& placement, const Frame& frame, const Preprocessing& preprocessing) {
  const ResizedAxis rows = resize_axis(frame, preprocessing, &ImageSize::height);
  const ResizedAxis columns = resize_axis(frame, preprocessing, &ImageSize::width);
  placement.to_source = {{columns.step(), 0, columns.origin(), 0, rows.step(), rows.origin()}};
  resample::FrameDescriptor& descriptor = placement.descriptor;
  descriptor.left = static_cast<int>(-columns.start);
  descriptor.top = static_cast<int>(-rows.start);
  descriptor.right = static_cast<int>(columns.resized - columns.start);
  descriptor.bottom = static_cast<int>(rows.resized - rows.start);

  const Interpolation filter = preprocessing.interpolation;
  const ImageSize crop = preprocessing.crop;
  if (preprocessing.antialias) {
    set_table(placement, filter_taps(filter, rows.source, rows.resized, rows.start, crop.height),
              filter_taps(filter, columns.source, columns.resized, columns.start, crop.width));
  } else if (filter == Interpolation::kNearest) {
    descriptor.sampling = resample::kResizeNearest;
    // OpenCV inverts the scale, which rounds otherwise than dividing the other way.
    descriptor.column_step = 1 / (static_cast<double>(columns.resized) / columns.source);
    descriptor.row_step = 1 / (static_cast<double>(rows.resized) / rows.source);
  } else {
    descriptor.sampling = resample::kResizeLinear;
    set_matrix(placement);
    skip_unread_rows(placement, rows, crop.height);
  }
}

void place_warped(Placement& placement, const Frame& frame, const Affine& warp, const Preprocessing& preprocessing) {
  placement.to_source = warp;
  const ImageSize crop = preprocessing.crop;
  placement.descriptor.right = crop.width;
  placement.descriptor.bottom = crop.height;
  const std::array<double, 6>& m = warp.m;
  const Interpolation filter = preprocessing.interpolation;
  const bool nearest = filter == Interpolation::kNearest;
  const bool separable = m[1] == 0 && m[3] == 0 && m[0] > 0 && m[4] > 0;
  if (preprocessing.antialias && separable && !nearest) {
    set_table(placement, window_taps(filter, frame.height, m[5], m[4], crop.height),
              window_taps(filter, frame.width, m[2], m[0], crop.width));
    return;
  }
  placement.descriptor.sampling = nearest ? resample::kWarpNearest : resample::kWarpLinear;
  set_matrix(placement);
}

void check_warp(const Affine& warp) {
  for (size_t i = 0; i < warp.m.size(); ++i) {
    if (std::abs(warp.m[i]) <= (i % 3 == 2 ? kLargestWarpOffset : kLargestWarpFactor)) continue;
    fail(ErrorCode::kInvalidArgument,
         "a frame's warp is [{}]. Its factors must be within {} and its offsets within {}.", join(warp.m, ", "),
         kLargestWarpFactor, kLargestWarpOffset);
  }
}

}  // namespace

bool is_nv12(PixelFormat format) { return format == PixelFormat::kNv12Bt601 || format == PixelFormat::kNv12Bt709; }

int64_t row_bytes(const Frame& frame) { return int64_t{frame.width} * (frame.format <= PixelFormat::kBgr ? 3 : 1); }

int64_t chroma_row_bytes(const Frame& frame) { return is_nv12(frame.format) ? frame.width + frame.width % 2 : 0; }

Frame completed(Frame frame) {
  if (frame.pixels == nullptr || frame.format > PixelFormat::kNv12Bt709 || frame.memory > FrameMemory::kDevice) {
    fail(ErrorCode::kInvalidArgument, "a frame has no pixels, or an unknown format or kind of memory");
  }
  if (std::min(frame.width, frame.height) < 1 || std::max(frame.width, frame.height) > kMaxImageSide ||
      int64_t{frame.width} * frame.height > kMaxImagePixels) {
    fail(ErrorCode::kInvalidArgument, "a frame is {} by {} pixels; the limits are 1 to {} a side and {} million in all",
         frame.width, frame.height, kMaxImageSide, kMaxImagePixels / 1'000'000);
  }
  const int64_t least = std::max(row_bytes(frame), chroma_row_bytes(frame));
  if (frame.pitch_bytes == 0) frame.pitch_bytes = least;
  if (frame.pitch_bytes < least || frame.pitch_bytes > kLargestPitch) {
    fail(ErrorCode::kInvalidArgument, "a frame's pitch is {} bytes, and for its width must be from {} to {}",
         frame.pitch_bytes, least, kLargestPitch);
  }
  if (is_nv12(frame.format) && frame.chroma == nullptr) frame.chroma = frame.pixels + frame.height * frame.pitch_bytes;
  if (frame.warp) check_warp(*frame.warp);
  return frame;
}

Placement place(const Frame& frame, const Preprocessing& preprocessing) {
  Placement placement{.rows = {.count = frame.height}};
  resample::FrameDescriptor& descriptor = placement.descriptor;
  descriptor.width = frame.width;
  descriptor.height = frame.height;
  descriptor.format = static_cast<resample::Format>(frame.format);
  descriptor.fill = 0x010101U * preprocessing.fill;
  const bool reversed = (preprocessing.channel_order == ChannelOrder::kBgr) != (frame.format == PixelFormat::kBgr);
  descriptor.channels = preprocessing.channels() == 1 ? resample::kLuma
                        : reversed                    ? resample::kReversed
                                                      : resample::kAsStored;
  for (int channel = 0; channel < preprocessing.channels(); ++channel) {
    descriptor.scale[channel] = static_cast<float>(preprocessing.scale / preprocessing.deviation[channel]);
    descriptor.shift[channel] = static_cast<float>(-preprocessing.mean[channel] / preprocessing.deviation[channel]);
  }
  if (frame.warp) {
    place_warped(placement, frame, *frame.warp, preprocessing);
  } else {
    place_resized(placement, frame, preprocessing);
  }
  return placement;
}

resample::FrameDescriptor with_addresses(const Placement& placement, const Frame& frame, const void* table) {
  resample::FrameDescriptor descriptor = placement.descriptor;
  descriptor.pixels = reinterpret_cast<uintptr_t>(frame.pixels);
  descriptor.pitch_bytes = frame.pitch_bytes;
  descriptor.chroma = reinterpret_cast<uintptr_t>(frame.chroma);
  descriptor.table = reinterpret_cast<uintptr_t>(table);
  return descriptor;
}

}  // namespace tenon
