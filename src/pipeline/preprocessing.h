// How an image becomes a network's input: resize and crop, or letterbox; then (byte * scale - mean) / deviation.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

/// The topics of an engine's settings that hold a Preprocessing and the classes' names.
constexpr std::string_view kPreprocessingTopic = "preprocessing";
constexpr std::string_view kLabelsTopic = "labels";

/// The largest side of a resize or a crop.
constexpr int kMaxPreprocessedSide = 16'384;

/// Pillow's filters, with Pillow's numbers, which Hugging Face's configuration files use.
enum class Interpolation : uint8_t { kNearest, kLanczos, kBilinear, kBicubic, kBox, kHamming };
constexpr std::array<std::string_view, 6> kInterpolationNames = {"nearest", "lanczos", "bilinear",
                                                                 "bicubic", "box",     "hamming"};

/// Whether the filter can do without antialiasing.
constexpr bool has_plain_form(Interpolation filter) {
  return filter == Interpolation::kNearest || filter == Interpolation::kBilinear;
}

enum class ChannelOrder : uint8_t { kRgb, kBgr, kGray };
constexpr std::array<std::string_view, 3> kChannelOrderNames = {"rgb", "bgr", "gray"};

/// Where the crop starts when the margins cannot be equal. torchvision rounds half to even, and Hugging Face down.
enum class CropRounding : uint8_t { kEven, kDown };
constexpr std::array<std::string_view, 2> kCropRoundingNames = {"even", "down"};

/// kCrop resizes as `resize` says and takes the centre. kLetterbox shrinks or enlarges the image until it just fits, as
/// Ultralytics does, and pads it evenly.
enum class Fit : uint8_t { kCrop, kLetterbox };
constexpr std::array<std::string_view, 2> kFitNames = {"crop", "letterbox"};

struct ImageSize {
  int height = 0;
  int width = 0;
  friend bool operator==(const ImageSize&, const ImageSize&) = default;
};

struct Resize {
  ImageSize size;
  /// The image keeps its proportions, and its shorter side becomes `size`, which is a square.
  bool shorter_side = false;
  friend bool operator==(const Resize&, const Resize&) = default;
};

struct Preprocessing {
  Resize resize;
  /// The network's size. Where the resized image is smaller, it is padded with `fill`.
  ImageSize crop;
  CropRounding crop_rounding = CropRounding::kEven;
  Interpolation interpolation = Interpolation::kBilinear;
  ChannelOrder channel_order = ChannelOrder::kRgb;
  double scale = 1;
  /// One per channel of the network, in its order.
  std::vector<double> mean;
  std::vector<double> deviation;
  /// The settings that nobody chose, by their keys in the saved form.
  std::vector<std::string> defaults;
  Fit fit = Fit::kCrop;
  /// Pillow's filters, which widen when they shrink, or else OpenCV's nearest and bilinear.
  bool antialias = true;
  int fill = 0;  ///< A grey level.

  int channels() const { return channel_order == ChannelOrder::kGray ? 1 : 3; }
  friend bool operator==(const Preprocessing&, const Preprocessing&) = default;
};

/// Throws kInvalidArgument if a size is out of range, a list has the wrong length, or the arithmetic is not finite.
void check(const Preprocessing& preprocessing);

// The saved forms, which are JSON. Loading throws kInvalidFile.
std::string save_preprocessing(const Preprocessing& preprocessing);
Preprocessing load_preprocessing(std::string_view text);
std::string save_labels(const std::vector<std::string>& labels);
std::vector<std::string> load_labels(std::string_view text);

}  // namespace tenon
