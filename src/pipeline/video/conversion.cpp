#include "pipeline/video/conversion.h"

#include <algorithm>

#include "base/format.h"
#include "pipeline/video/video_engines.h"

namespace tenon {
namespace {

struct ColorMatrix {
  int code;  ///< In ITU-T H.273.
  std::string_view name;
  double red, blue;  ///< Their shares of the luma.
};

constexpr int kUnspecifiedMatrix = 2;
/// FFmpeg takes a video that says nothing for BT.601, whatever its size.
constexpr ColorMatrix kColorMatrices[] = {{1, "bt709", 0.2126, 0.0722},   {kUnspecifiedMatrix, "", 0.299, 0.114},
                                          {4, "fcc", 0.30, 0.11},         {5, "bt470bg", 0.299, 0.114},
                                          {6, "smpte170m", 0.299, 0.114}, {7, "smpte240m", 0.212, 0.087},
                                          {9, "bt2020nc", 0.2627, 0.0593}};

void set_colors(pictures::VideoToRgb& job, const cuvid::Sequence& sequence, const CodedFormat& traits) {
  // What H.264 and HEVC say themselves comes before their container, and may change on the way.
  const bool can_say = sequence.codec == cuvid::kH264 || sequence.codec == cuvid::kHevc;
  const bool says = can_say && sequence.matrix != kUnspecifiedMatrix && sequence.matrix != 0;
  const ColorMatrix* matrix = says ? std::ranges::find(kColorMatrices, sequence.matrix, &ColorMatrix::code)
                                   : std::ranges::find(kColorMatrices, traits.look.matrix, &ColorMatrix::name);
  if (matrix == std::end(kColorMatrices)) throw DecoderRefusal{"its colours have a rare matrix"};
  const bool is_full = (can_say && sequence.is_full_range()) || (!says && traits.is_full_range);

  // Samples of more than 8 bits lie at the top of 16.
  const double unit = sequence.extra_bits > 0 ? 256 : 1, white = unit * (256 - 1.0 / (1 << sequence.extra_bits));
  const double gain = 255 / (is_full ? white : 224 * unit), green = 1 - matrix->red - matrix->blue;
  const double red_from_v = 2 * (1 - matrix->red) * gain, blue_from_u = 2 * (1 - matrix->blue) * gain;
  job.black = static_cast<float>(is_full ? 0 : 16 * unit);
  job.no_color = static_cast<float>(128 * unit);
  job.luma_gain = static_cast<float>(255 / (is_full ? white : 219 * unit));
  job.red_from_v = static_cast<float>(red_from_v);
  job.green_from_u = static_cast<float>(-blue_from_u * matrix->blue / green);
  job.green_from_v = static_cast<float>(-red_from_v * matrix->red / green);
  job.blue_from_u = static_cast<float>(blue_from_u);
}

}  // namespace

pictures::VideoToRgb conversion_for(const cuvid::Sequence& sequence, const CodedFormat& traits) {
  const PictureTurn& turn = traits.turn;
  const int width = sequence.right - sequence.left, height = sequence.bottom - sequence.top;
  pictures::VideoToRgb job{.sample_bytes = sequence.extra_bits > 0 ? 2 : 1,
                           .width = turn.swaps_sides() ? height : width,
                           .height = turn.swaps_sides() ? width : height,
                           .left = turn.xx + turn.xy < 0 ? sequence.right - 1 : sequence.left,
                           .xx = turn.xx,
                           .xy = turn.xy,
                           .top = turn.yx + turn.yy < 0 ? sequence.bottom - 1 : sequence.top,
                           .yx = turn.yx,
                           .yy = turn.yy};
  set_colors(job, sequence, traits);
  return job;
}

}  // namespace tenon
