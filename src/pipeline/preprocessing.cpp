#include "pipeline/preprocessing.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"
#include "io/text.h"

namespace tenon {
namespace {

using nlohmann::json;

void check_size(ImageSize size, std::string_view what) {
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > kMaxPreprocessedSide) {
    fail(ErrorCode::kInvalidArgument, "the {} is {}x{}, and each side must be from 1 to {}", what, size.height,
         size.width, kMaxPreprocessedSide);
  }
}

template <class Enum>
Enum load_name(const json& saved, const char* key, std::span<const std::string_view> names) {
  return choice_named<Enum>(key, saved.at(key).get<std::string>(), names);
}

[[noreturn]] void unreadable(std::string_view topic, const std::exception& error) {
  fail(ErrorCode::kInvalidFile, "cannot read the engine's {} ({}). Build the engine again with this release.", topic,
       printable(error.what()));
}

}  // namespace

void check(const Preprocessing& preprocessing) {
  check_size(preprocessing.resize.size, "resize");
  check_size(preprocessing.crop, "crop");
  if (!preprocessing.antialias && !has_plain_form(preprocessing.interpolation)) {
    fail(ErrorCode::kInvalidArgument, "the {} filter always antialiases. Give --antialias on, or another filter.",
         kInterpolationNames.at(static_cast<size_t>(preprocessing.interpolation)));
  }
  if (preprocessing.fill < 0 || preprocessing.fill > 255) {
    fail(ErrorCode::kInvalidArgument, "the fill is {}, and must be a level from 0 to 255", preprocessing.fill);
  }
  const int channels = preprocessing.channels();
  if (std::ssize(preprocessing.mean) != channels || std::ssize(preprocessing.deviation) != channels) {
    fail(ErrorCode::kInvalidArgument,
         "the mean has {} values and the deviation {}, but the model takes {} channel(s). Give --mean and --std one "
         "value, or one per channel.",
         preprocessing.mean.size(), preprocessing.deviation.size(), channels);
  }
  for (int channel = 0; channel < channels; ++channel) {
    const double mean = preprocessing.mean[channel];
    const double deviation = preprocessing.deviation[channel];
    constexpr double kLargestInput = 1e30;
    if (preprocessing.scale > 0 && deviation > 0 &&
        (255 * preprocessing.scale + std::abs(mean)) / deviation < kLargestInput) {
      continue;
    }
    fail(ErrorCode::kInvalidArgument,
         "cannot normalise with scale {}, mean {} and deviation {}. --scale and --std must be above zero, and the "
         "results must fit in a float.",
         preprocessing.scale, mean, deviation);
  }
}

std::string save_preprocessing(const Preprocessing& preprocessing) {
  const auto pair = [](ImageSize size) { return json::array({size.height, size.width}); };
  const Resize& resize = preprocessing.resize;
  json saved;
  saved["resize"] = resize.shorter_side ? json(resize.size.height) : pair(resize.size);
  saved["crop"] = pair(preprocessing.crop);
  saved["crop_rounding"] = kCropRoundingNames.at(static_cast<size_t>(preprocessing.crop_rounding));
  saved["interpolation"] = kInterpolationNames.at(static_cast<size_t>(preprocessing.interpolation));
  saved["channel_order"] = kChannelOrderNames.at(static_cast<size_t>(preprocessing.channel_order));
  saved["scale"] = preprocessing.scale;
  saved["mean"] = preprocessing.mean;
  saved["std"] = preprocessing.deviation;
  saved["defaults"] = preprocessing.defaults;
  saved["fit"] = kFitNames.at(static_cast<size_t>(preprocessing.fit));
  saved["antialias"] = preprocessing.antialias;
  saved["fill"] = preprocessing.fill;
  return dump_json(saved);
}

Preprocessing load_preprocessing(std::string_view text) {
  const auto size = [](const json& value) {
    return value.is_array() ? ImageSize{value.at(0), value.at(1)} : ImageSize{value, value};
  };
  try {
    const json saved = parse_json(text, "it");
    Preprocessing preprocessing{.resize = {size(saved.at("resize")), !saved.at("resize").is_array()},
                                .crop = size(saved.at("crop")),
                                .crop_rounding = load_name<CropRounding>(saved, "crop_rounding", kCropRoundingNames),
                                .interpolation = load_name<Interpolation>(saved, "interpolation", kInterpolationNames),
                                .channel_order = load_name<ChannelOrder>(saved, "channel_order", kChannelOrderNames),
                                .scale = saved.at("scale"),
                                .fit = load_name<Fit>(saved, "fit", kFitNames),
                                .antialias = saved.at("antialias"),
                                .fill = saved.at("fill")};
    saved.at("mean").get_to(preprocessing.mean);
    saved.at("std").get_to(preprocessing.deviation);
    saved.at("defaults").get_to(preprocessing.defaults);
    check(preprocessing);
    return preprocessing;
  } catch (const std::exception& error) {
    unreadable(kPreprocessingTopic, error);
  }
}

std::string save_labels(const std::vector<std::string>& labels) { return dump_json(labels); }

std::vector<std::string> load_labels(std::string_view text) {
  try {
    return parse_json(text, "it").get<std::vector<std::string>>();
  } catch (const std::exception& error) {
    unreadable(kLabelsTopic, error);
  }
}

}  // namespace tenon
