#include "perception/image_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"
#include "io/text.h"
#include "perception/labels.h"

namespace tenon {
namespace {

using nlohmann::json;

/// A JSON object, in which null means absent.
class Config {
 public:
  Config(const json& object, std::string_view what) : object_(object), what_(what) {}

  bool has(const char* key) const { return object_.contains(key) && !object_[key].is_null(); }
  Config section(const char* key) const { return {has(key) ? object_[key] : object_, what_}; }

  [[noreturn]] void refuse(const char* key, std::string_view cause) const {
    fail(ErrorCode::kInvalidFile, "cannot use \"{}\" in {}: {}. Correct it, or use flags in place of the file.", key,
         what_, cause);
  }

  /// A value in the form that flags take.
  std::string text(const char* key) const {
    if (!has(key)) return {};
    const json& value = object_[key];
    return value.is_string() ? value.get<std::string>() : dump_json(value);
  }

  std::optional<bool> flag(const char* key) const {
    if (!has(key)) return std::nullopt;
    if (!object_[key].is_boolean()) refuse(key, "expected true or false");
    return object_[key].get<bool>();
  }

  std::optional<double> fraction(const char* key) const {
    if (!has(key)) return std::nullopt;
    const json& value = object_[key];
    if (!value.is_number() || value.get<double>() < 0.1 || value.get<double>() > 10) {
      refuse(key, "expected a number from 0.1 to 10");
    }
    return value.get<double>();
  }

  /// Whether a size such as [1, 28, 28] starts with one channel.
  bool has_one_channel(const char* key) const {
    const json& value = object_[key];
    return value.is_array() && value.size() == 3 && value[0] == 1;
  }

  /// From a name, or from one of Pillow's numbers.
  void copy_interpolation(const char* key, ImageChoices& choices) const {
    for (int filter = 0; has(key) && filter < std::ssize(kInterpolationNames); ++filter) {
      if (object_[key] == filter || object_[key] == std::to_string(filter)) {
        choices.interpolation = static_cast<Interpolation>(filter);
        return;
      }
    }
    copy(key, "interpolation", choices);
  }

  /// Sets `setting` from `key`, if that is there.
  void copy(const char* key, std::string_view setting, ImageChoices& choices) const {
    if (has(key)) choose_as(key, setting, text(key), choices);
  }

  /// From 224, [224, 224], [3, 224, 224], {"height": 224, "width": 224} or {"shortest_edge": 224}.
  Resize size(const char* key) const {
    const json& value = object_[key];
    const Config sides = section(key);
    std::string spelt = text(key);
    if (value.is_array() && value.size() == 3) spelt = dump_json(value[1]) + "x" + dump_json(value[2]);
    if (sides.has("height") && sides.has("width")) spelt = sides.text("height") + "x" + sides.text("width");
    if (sides.has("shortest_edge") && !sides.has("longest_edge")) spelt = sides.text("shortest_edge");
    ImageChoices choices;
    choose_as(key, "resize", spelt, choices);
    return *choices.resize;
  }

 private:
  void choose_as(const char* key, std::string_view setting, std::string_view spelt, ImageChoices& choices) const {
    try {
      choose(choices, setting, spelt);
    } catch (const Error& error) {
      refuse(key, error.what());
    }
  }

  const json& object_;
  std::string_view what_;
};

ImageChoices from_timm(const Config& config, ImageSize model_size) {
  constexpr double kTimmCropFraction = 0.875;
  ImageChoices choices{.crop_rounding = CropRounding::kEven, .scale = 1.0 / 255};
  const Resize trained = config.size("input_size");
  const bool test_size =
      trained.size != model_size && config.has("test_input_size") && config.size("test_input_size").size == model_size;
  choices.crop = test_size ? model_size : trained.size;
  choices.crop_fraction = config.fraction(test_size && config.has("test_crop_pct") ? "test_crop_pct" : "crop_pct")
                              .value_or(kTimmCropFraction);
  const std::string mode = config.has("crop_mode") ? config.text("crop_mode") : "center";
  if (mode != "squash" && (mode != "center" || choices.crop->height != choices.crop->width)) {
    config.refuse("crop_mode", "Tenon follows \"squash\", and \"center\" for a square input");
  }
  choices.resize = Resize{*choices.crop, mode == "center"};
  if (mode == "center" && !test_size && !config.has("crop_pct")) {
    // The default is the same, and is announced.
    choices.resize.reset();
    choices.crop_fraction.reset();
  }
  config.copy("interpolation", "interpolation", choices);
  config.copy("mean", "mean", choices);
  config.copy("std", "std", choices);
  choices.channel_order = config.has_one_channel("input_size") ? ChannelOrder::kGray : ChannelOrder::kRgb;
  return choices;
}

/// What a Hugging Face file means by a key depends on the class that reads it, such as "ViTImageProcessor".
bool is_read_by(const Config& config, std::initializer_list<std::string_view> families) {
  const std::string type =
      config.text(config.has("image_processor_type") ? "image_processor_type" : "feature_extractor_type");
  return std::ranges::any_of(families, [&](std::string_view family) { return type.starts_with(family); });
}

/// From such as "rt_detr" or "RTDetrImageProcessorFast".
std::optional<std::string> family_in(const Config& config) {
  // Such an RT-DETR is not decoded as the rest of its family is.
  if (config.text("use_focal_loss") == "false") return std::nullopt;
  for (const char* key : {"model_type", "image_processor_type", "feature_extractor_type"}) {
    if (!config.has(key)) continue;
    std::string name = lower_case(config.text(key));
    std::erase_if(name, [](char c) { return c == '_' || c == '-'; });
    return name.substr(0, std::min(name.find("imageprocessor"), name.find("featureextractor")));
  }
  return std::nullopt;
}

bool is_for_detector(const Config& config) {
  const std::string family = family_in(config).value_or("");
  return family.ends_with("detr") || family == "yolos";
}

void choose_hugging_face_sizes(const Config& config, ImageChoices& choices) {
  if (config.has("crop_size") && config.flag("do_center_crop").value_or(true))
    choices.crop = config.size("crop_size").size;
  if (!config.flag("do_resize").value_or(true)) config.refuse("do_resize", "Tenon always resizes");
  // A DETR's size follows each image's proportions, and says nothing of the one at which the model was exported.
  const bool is_bound =
      config.has("max_size") || config.section("size").has("longest_edge") || config.section("size").has("max_height");
  if (!config.has("size") || (is_bound && is_for_detector(config))) return;
  Resize resize = config.size("size");
  if (!config.section("size").has("shortest_edge") &&
      !is_read_by(config, {"Bit", "CLIP", "ConvNext", "Levit", "MobileNet", "MobileViT", "PoolFormer", "ViTHybrid"})) {
    resize.shorter_side = false;
  }
  choices.crop_fraction = config.fraction("crop_pct");
  if (is_read_by(config, {"Levit"}) && resize.shorter_side) choices.crop_fraction = 0.875;
  if (is_read_by(config, {"ConvNext"})) {
    // From 384 pixels on, this class squashes the image and does not crop.
    resize.shorter_side = resize.size.height < 384;
    choices.crop_fraction = resize.shorter_side ? choices.crop_fraction.value_or(0.875) : 1.0;
  }
  if (!choices.crop) choices.crop = resize.size;
  choices.resize = resize;
}

void choose_hugging_face_values(const Config& config, ImageChoices& choices) {
  choices.scale = config.flag("do_rescale").value_or(true) ? 1.0 / 255 : 1.0;
  if (config.flag("do_rescale").value_or(true)) config.copy("rescale_factor", "scale", choices);
  if (is_read_by(config, {"RfDetr"})) choices.antialias = false;
  if (config.flag("do_normalize").value_or(!is_read_by(config, {"RTDetr"})) && !is_read_by(config, {"MobileViT"})) {
    config.copy("image_mean", "mean", choices);
    config.copy("image_std", "std", choices);
  } else {
    choices.mean = std::vector{0.0};
    choices.deviation = std::vector{1.0};
  }
  // EfficientNet's class may subtract 1 after rescaling, and may divide by the deviation twice.
  if (config.flag("rescale_offset").value_or(false) && choices.mean) {
    for (double& mean : *choices.mean) mean += 1;
  }
  if (config.flag("include_top").value_or(false) && choices.deviation) {
    for (double& deviation : *choices.deviation) deviation *= deviation;
  }
  const bool flip = config.flag("do_flip_channel_order")
                        .value_or(config.flag("do_flip_channels").value_or(is_read_by(config, {"MobileViT"})));
  if (!choices.mean || choices.mean->size() == 3 || flip)
    choices.channel_order = flip ? ChannelOrder::kBgr : ChannelOrder::kRgb;
}

ImageChoices from_hugging_face(const Config& config) {
  ImageChoices choices{.crop_rounding = CropRounding::kDown};
  choose_hugging_face_sizes(config, choices);
  choose_hugging_face_values(config, choices);
  config.copy_interpolation("resample", choices);
  return choices;
}

}  // namespace

ImageChoices parse_image_config(std::string_view text, std::string_view what, ImageSize model_size) {
  const json root = parse_json(text, what);
  const Config config(root, what);
  ImageChoices choices;
  if (const Config timm = config.section("pretrained_cfg"); timm.has("input_size")) {
    choices = from_timm(timm, model_size);
  } else if (config.has("size") || config.has("crop_size") || config.has("image_mean")) {
    choices = from_hugging_face(config);
  }
  if (config.has("id2label") || config.has("label_names")) choices.labels = parse_labels(text, what);
  if (choices == ImageChoices()) {
    fail(ErrorCode::kInvalidFile,
         "{} has no preprocessing settings and no labels. Give a timm config.json, or a Hugging Face "
         "preprocessor_config.json.",
         what);
  }
  choices.family = family_in(config);
  return choices;
}

}  // namespace tenon
