#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "pipeline/preprocessing.h"

namespace tenon {

/// What one source (flags, a file, metadata, an engine) says about preprocessing and labels.
struct ImageChoices {
  std::optional<Resize> resize;
  /// The resize is the crop divided by this fraction; `resize` then gives only its kind.
  std::optional<double> crop_fraction;
  std::optional<ImageSize> crop;
  std::optional<CropRounding> crop_rounding;
  std::optional<Interpolation> interpolation;
  std::optional<ChannelOrder> channel_order;
  std::optional<double> scale;
  std::optional<std::vector<double>> mean;  ///< One value for all channels, or one for each.
  std::optional<std::vector<double>> deviation;
  std::optional<std::vector<std::string>> labels;
  std::optional<Fit> fit;
  std::optional<bool> antialias;
  std::optional<int> fill;
  std::optional<bool> softmax;  ///< Whether a classifier's scores pass through one.
  /// What Hugging Face calls the model, in lower case and with no separators, such as "rtdetr".
  std::optional<std::string> family;

  /// Takes from `weaker` what is not chosen here.
  void fill_from(const ImageChoices& weaker);
  friend bool operator==(const ImageChoices&, const ImageChoices&) = default;
};

/// The settings that can be given as text. A flag has '-' for '_'.
constexpr std::array<std::string_view, 11> kChoiceKeys = {
    "resize", "crop", "interpolation", "channel_order", "scale", "mean", "std", "fit", "antialias", "fill", "softmax"};
/// Those of a Preprocessing, by the names that metadata and the saved form use too.
constexpr std::span kPreprocessingKeys = std::span(kChoiceKeys).first<10>();

/// The topic of an engine's settings that holds "on" or "off".
constexpr std::string_view kSoftmaxTopic = "softmax";

/// Sets one of kChoiceKeys from its text, such as "0.5,0.5,0.5" or "224x224". Throws kInvalidArgument.
void choose(ImageChoices& choices, std::string_view key, std::string_view text);
/// The text that `choose` takes for the value of one of kPreprocessingKeys.
std::string format_choice(const Preprocessing& preprocessing, std::string_view key);

/// From kPreprocessingKeys, "labels", ONNX's "Image." keys and Ultralytics' "names". Labels that cannot be read are
/// passed over with a notice, and so is anything if `is_engine`, whose settings were settled. Otherwise a value that
/// cannot be read throws, unless `chosen` takes its place.
ImageChoices choices_from_metadata(const std::map<std::string, std::string>& metadata, const ImageChoices& chosen = {},
                                   const std::function<void(std::string_view)>& notice = {}, bool is_engine = false);
/// What was chosen, not defaulted, when an engine with these settings was built.
ImageChoices choices_from_settings(const std::map<std::string, std::string>& settings);

}  // namespace tenon
