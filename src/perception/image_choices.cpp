#include "perception/image_choices.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "io/text.h"
#include "perception/labels.h"

namespace tenon {
namespace {

[[noreturn]] void refuse(std::string_view text, std::string_view expected) {
  fail(ErrorCode::kInvalidArgument, "expected {}, not {}", expected, quote(text));
}

/// The items of "1,2", "1 2", "[1, 2]" or "(1, 2)".
std::vector<std::string_view> items_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> items = split(text, std::string("[](), \"") + std::string(separators));
  std::erase(items, std::string_view());
  return items;
}

std::vector<double> parse_channel_values(std::string_view text) {
  constexpr std::string_view kExpected = "one number or three, such as 0.485,0.456,0.406";
  std::vector<double> values;
  for (const std::string_view item : items_of(text, "")) {
    const std::optional<double> value = parse_number(item);
    if (!value) refuse(text, kExpected);
    values.push_back(*value);
  }
  if (values.size() != 1 && values.size() != 3) refuse(text, kExpected);
  return values;
}

/// One number is the shorter side.
Resize parse_size(std::string_view text) {
  const std::string expected = format("a size from 1 to {}, or HEIGHTxWIDTH", kMaxPreprocessedSide);
  std::vector<int> sides;
  for (const std::string_view item : items_of(text, "xX")) {
    const std::optional<double> side = parse_number(item);
    if (!side || *side != std::floor(*side) || *side < 1 || *side > kMaxPreprocessedSide) refuse(text, expected);
    sides.push_back(static_cast<int>(*side));
  }
  if (sides.empty() || sides.size() > 2) refuse(text, expected);
  return {{sides.front(), sides.back()}, sides.size() == 1};
}

template <class Enum, size_t kCount>
Enum parse_name(std::string_view text, const std::array<std::string_view, kCount>& names) {
  const auto* found = std::ranges::find(names, lower_case(trim(text)));
  if (found == names.end()) refuse(text, "one of " + join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

bool parse_switch(std::string_view text) {
  const std::string word = lower_case(trim(text));
  return word == "true" || (word != "false" && parse_name<int, 2>(text, {"off", "on"}) == 1);
}

/// The keys of ONNX's type denotation for images.
void choose_by_denotation(ImageChoices& choices, std::string_view key, std::string_view text) {
  if (key == "image.bitmappixelformat") {
    choices.channel_order = parse_name<ChannelOrder, 3>(text, {"rgb8", "bgr8", "gray8"});
  } else if (key == "image.nominalpixelrange") {
    const int range = parse_name<int, 3>(text, {"nominalrange_0_255", "normalized_0_1", "normalized_1_1"});
    choices.scale = range == 0 ? 1 : 1.0 / 255;
    choices.mean = std::vector{range == 2 ? 0.5 : 0.0};
    choices.deviation = std::vector{range == 2 ? 0.5 : 1.0};
  }
}

/// The option that stands in for a key of metadata, unless `chosen` has it already.
std::optional<std::string> missing_option(std::string key, const ImageChoices& chosen) {
  if (key == "image.bitmappixelformat") key = "channel_order";
  if (key == "image.nominalpixelrange") key = "scale";
  const std::map<std::string_view, bool> given = {{"resize", chosen.resize.has_value()},
                                                  {"crop", chosen.crop.has_value()},
                                                  {"interpolation", chosen.interpolation.has_value()},
                                                  {"channel_order", chosen.channel_order.has_value()},
                                                  {"scale", chosen.scale.has_value()},
                                                  {"mean", chosen.mean.has_value()},
                                                  {"std", chosen.deviation.has_value()},
                                                  {"fit", chosen.fit.has_value()},
                                                  {"antialias", chosen.antialias.has_value()},
                                                  {"fill", chosen.fill.has_value()}};
  if (given.at(key)) return std::nullopt;
  std::ranges::replace(key, '_', '-');
  return "--" + key;
}

}  // namespace

void ImageChoices::fill_from(const ImageChoices& weaker) {
  if (!resize) {
    resize = weaker.resize;
    crop_fraction = weaker.crop_fraction;
  }
  if (!crop) crop = weaker.crop;
  if (!crop_rounding) crop_rounding = weaker.crop_rounding;
  if (!interpolation) interpolation = weaker.interpolation;
  if (!channel_order) channel_order = weaker.channel_order;
  if (!scale) scale = weaker.scale;
  if (!mean) mean = weaker.mean;
  if (!deviation) deviation = weaker.deviation;
  if (!labels) labels = weaker.labels;
  if (!fit) fit = weaker.fit;
  if (!antialias) antialias = weaker.antialias;
  if (!fill) fill = weaker.fill;
  if (!softmax) softmax = weaker.softmax;
  if (!family) family = weaker.family;
}

void choose(ImageChoices& choices, std::string_view key, std::string_view text) {
  if (key == "resize") {
    choices.resize = parse_size(text);
    choices.crop_fraction.reset();
  } else if (key == "crop") {
    choices.crop = parse_size(text).size;
  } else if (key == "interpolation") {
    choices.interpolation = parse_name<Interpolation>(text, kInterpolationNames);
  } else if (key == "channel_order") {
    choices.channel_order = parse_name<ChannelOrder>(lower_case(text) == "grey" ? "gray" : text, kChannelOrderNames);
  } else if (key == "scale") {
    choices.scale = parse_number(text);
    if (!choices.scale || *choices.scale <= 0) refuse(text, "a number above zero, such as 1/255");
  } else if (key == "fit") {
    choices.fit = parse_name<Fit>(text, kFitNames);
  } else if (key == "antialias") {
    choices.antialias = parse_switch(text);
  } else if (key == "softmax") {
    choices.softmax = parse_switch(text);
  } else if (key == "fill") {
    const std::optional<int64_t> level = parse_integer(trim(text));
    if (!level || *level < 0 || *level > 255) refuse(text, "a grey level from 0 to 255");
    choices.fill = static_cast<int>(*level);
  } else if (key == "mean") {
    choices.mean = parse_channel_values(text);
  } else {
    TENON_ASSERT(key == "std");
    choices.deviation = parse_channel_values(text);
    if (std::ranges::min(*choices.deviation) <= 0) refuse(text, "numbers above zero");
  }
}

std::string format_choice(const Preprocessing& preprocessing, std::string_view key) {
  const auto size = [](ImageSize sides) { return format("{}x{}", sides.height, sides.width); };
  const Resize& resize = preprocessing.resize;
  if (key == "resize") return resize.shorter_side ? format("{}", resize.size.height) : size(resize.size);
  if (key == "crop") return size(preprocessing.crop);
  if (key == "interpolation")
    return std::string(kInterpolationNames.at(static_cast<size_t>(preprocessing.interpolation)));
  if (key == "channel_order")
    return std::string(kChannelOrderNames.at(static_cast<size_t>(preprocessing.channel_order)));
  if (key == "scale") return preprocessing.scale == 1.0 / 255 ? "1/255" : format("{}", preprocessing.scale);
  if (key == "fit") return std::string(kFitNames.at(static_cast<size_t>(preprocessing.fit)));
  if (key == "antialias") return preprocessing.antialias ? "on" : "off";
  if (key == "fill") return format("{}", preprocessing.fill);
  TENON_ASSERT(key == "mean" || key == "std");
  return join(key == "mean" ? preprocessing.mean : preprocessing.deviation, ",");
}

ImageChoices choices_from_metadata(const std::map<std::string, std::string>& metadata, const ImageChoices& chosen,
                                   const std::function<void(std::string_view)>& notice, bool is_engine) {
  ImageChoices choices;
  ImageChoices denoted;
  for (const auto& [name, text] : metadata) {
    const std::string key = lower_case(name);
    try {
      if (ImageChoices own; std::ranges::count(kPreprocessingKeys, key) > 0) {
        choose(own, key, text);
        choices.fill_from(own);
      }
      if (key == "labels") choices.labels = parse_labels(text, "it");
      if (key == "names") denoted.labels = parse_labels(text, "it");
      choose_by_denotation(denoted, key, text);
    } catch (const Error& error) {
      const std::string fault = format("the key {} of the model's metadata: {}", quote(name), error.what());
      if (key == "labels" || key == "names" || is_engine) {
        if (notice) notice("not using " + fault);
      } else if (const std::optional<std::string> option = missing_option(key, chosen)) {
        fail(error.code(), "cannot use {}. Give {} in its place.", fault, *option);
      }
    }
  }
  choices.fill_from(denoted);
  return choices;
}

ImageChoices choices_from_settings(const std::map<std::string, std::string>& settings) {
  ImageChoices choices;
  if (const auto labels = settings.find(std::string(kLabelsTopic)); labels != settings.end()) {
    choices.labels = load_labels(labels->second);
  }
  if (const auto softmax = settings.find(std::string(kSoftmaxTopic)); softmax != settings.end())
    choices.softmax = parse_switch(softmax->second);
  if (const auto text = settings.find(std::string(kPreprocessingTopic)); text != settings.end()) {
    const Preprocessing saved = load_preprocessing(text->second);
    choices.crop_rounding = saved.crop_rounding;
    for (const std::string_view key : kPreprocessingKeys) {
      if (std::ranges::find(saved.defaults, key) == saved.defaults.end())
        choose(choices, key, format_choice(saved, key));
    }
  }
  return choices;
}

}  // namespace tenon
