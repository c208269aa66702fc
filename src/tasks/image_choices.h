#pragma once

#include <map>
#include <optional>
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

  /// Takes from `weaker` what is not chosen here.
  void fill_from(const ImageChoices& weaker);
  friend bool operator==(const ImageChoices&, const ImageChoices&) = default;
};

/// The settings that can be given as text, by the names that metadata and the saved form use. A flag has '-' for '_'.
constexpr std::array<std::string_view, 10> kChoiceKeys = {"resize", "crop", "interpolation", "channel_order", "scale",
                                                          "mean",   "std",  "fit",           "antialias",     "fill"};

/// Sets one of kChoiceKeys from its text, such as "0.5,0.5,0.5" or "224x224". Throws kInvalidArgument.
void choose(ImageChoices& choices, std::string_view key, std::string_view text);
/// The text that `choose` takes for a setting's value.
std::string format_choice(const Preprocessing& preprocessing, std::string_view key);

/// From kChoiceKeys and "labels", ONNX's "Image." keys, and Ultralytics' "names". Throws for a value it cannot read.
ImageChoices choices_from_metadata(const std::map<std::string, std::string>& metadata);
/// What was chosen, not defaulted, when an engine with these settings was built.
ImageChoices choices_from_settings(const std::map<std::string, std::string>& settings);

}  // namespace tenon
