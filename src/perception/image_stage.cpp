#include "perception/image_stage.h"

#include <algorithm>
#include <cmath>

#include "cpu/cpu.h"
#include "io/text.h"
#include "ir/builder.h"
#include "perception/image_config.h"
#include "pipeline/image_batch.h"

namespace tenon {
namespace {

// What torchvision's and timm's ImageNet classifiers were trained with.
constexpr double kImageNetCropFraction = 0.875;
constexpr std::array kImageNetMean = {0.485, 0.456, 0.406};
constexpr std::array kImageNetDeviation = {0.229, 0.224, 0.225};
constexpr int kUltralyticsFill = 114;

bool allows(const Dim& dim, int size) { return size >= dim.min() && size <= dim.max(); }

Resize enlarged(ImageSize crop, double fraction, bool shorter_side) {
  const auto side = [fraction](int size) { return static_cast<int>(std::floor(size / fraction)); };
  if (!shorter_side) return {{side(crop.height), side(crop.width)}, false};
  const int covering = side(std::max(crop.height, crop.width));
  return {{covering, covering}, true};
}

std::vector<double> per_channel(std::vector<double> values, int channels) {
  if (values.size() == 1) values.assign(channels, double{values.front()});
  return values;
}

void check_suits(const Preprocessing& preprocessing, const ImageInput& input) {
  const ImageSize crop = preprocessing.crop;
  if (!allows(input.height(), crop.height) || !allows(input.width(), crop.width) ||
      (input.height() == input.width() && crop.height != crop.width)) {
    fail(ErrorCode::kInvalidArgument,
         "the crop is {}x{}, but the input {} is {}. Give --crop {}x{}, or the configuration that belongs to this "
         "model.",
         crop.height, crop.width, quote(input.port.name), describe(input.port), input.typical_size().height,
         input.typical_size().width);
  }
  if (preprocessing.channels() != input.channels()) {
    fail(ErrorCode::kInvalidArgument,
         "the channel order is {}, but the input {} has {} channel(s). Give --channel-order {}.",
         format_choice(preprocessing, "channel_order"), quote(input.port.name), input.channels(),
         input.channels() == 1 ? "gray" : "rgb or bgr");
  }
  check(preprocessing);
}

/// The program that takes what `pack_images` gives. Only `size` is fixed in it.
Graph preprocess_graph(const ImageInput& input, ImageSize size) {
  Graph graph;
  Builder builder(graph);
  builder.set_origins({std::string(kPreprocessProgram)});
  const Dim& range = input.batch();
  const Dim batch = range.is_constant() ? range : builder.symbol("batch", range.min(), range.typical(), range.max());
  const ValueId frames = builder.input(kFramesInput, DType::kI64, {batch, resample::kDescriptorWords});
  const Shape shape = input.channels_last ? Shape{batch, size.height, size.width, input.channels()}
                                          : Shape{batch, input.channels(), size.height, size.width};
  builder.output("images", builder.add(Resample{input.channels_last}, {frames}, input.port.dtype, shape));
  return graph;
}

}  // namespace

std::optional<ImageInput> ImageInput::of(const Signature& signature) {
  if (signature.inputs.size() != 1) return std::nullopt;
  const Port& port = signature.inputs.front();
  if (port.shape.size() != 4 || (!is_float(port.dtype) && port.dtype != DType::kU8)) return std::nullopt;
  for (const bool channels_last : {false, true}) {
    const Dim& channels = port.shape[channels_last ? 3 : 1];
    ImageInput input{port, channels_last};
    const auto fits = [](const Dim& side) { return side.typical() >= 1 && side.typical() <= kMaxPreprocessedSide; };
    if ((channels == 1 || channels == 3) && fits(input.height()) && fits(input.width()) && input.batch().max() >= 1) {
      return input;
    }
  }
  return std::nullopt;
}

ImageSize ImageInput::typical_size() const {
  return {static_cast<int>(height().typical()), static_cast<int>(width().typical())};
}

std::vector<ImageConfigFile> read_image_configs(std::span<const std::string> paths) {
  std::vector<ImageConfigFile> configs;
  for (const std::string& path : paths) configs.push_back({path, read_text_file(path, "configuration file")});
  return configs;
}

ImageChoices gather_choices(const ImageOptions& options, const Settings& saved, const ImageInput& input) {
  ImageChoices choices = options.flags;
  for (const auto& [path, text] : options.configs)
    choices.fill_from(parse_image_config(text, quote(path), input.typical_size()));
  choices.fill_from(choices_from_settings(saved));
  return choices;
}

Preprocessing resolve(const ImageChoices& choices, const ImageInput& input) {
  Preprocessing result;
  result.fit = choices.fit.value_or(Fit::kCrop);
  const bool letterbox = result.fit == Fit::kLetterbox;
  const auto pick = [&]<class T>(std::string_view key, const std::optional<T>& choice, T fallback,
                                 bool forced = false) {
    if (!choice && !forced && !letterbox) result.defaults.emplace_back(key);
    return choice.value_or(std::move(fallback));
  };
  const bool color = input.channels() == 3;
  result.crop =
      pick("crop", choices.crop, input.typical_size(), input.height().is_constant() && input.width().is_constant());
  result.crop_rounding = choices.crop_rounding.value_or(CropRounding::kEven);
  const bool cropped = color && result.crop.height == result.crop.width;
  result.resize = pick("resize", choices.resize, enlarged(result.crop, cropped ? kImageNetCropFraction : 1, cropped));
  if (choices.crop_fraction) result.resize = enlarged(result.crop, *choices.crop_fraction, result.resize.shorter_side);
  if (letterbox) result.resize = {result.crop, false};
  result.interpolation = pick("interpolation", choices.interpolation, Interpolation::kBilinear);
  result.antialias = choices.antialias.value_or(!letterbox || !has_plain_form(result.interpolation));
  result.fill = choices.fill.value_or(letterbox ? kUltralyticsFill : 0);
  result.channel_order =
      pick("channel_order", choices.channel_order, color ? ChannelOrder::kRgb : ChannelOrder::kGray, !color);
  result.scale = pick("scale", choices.scale, input.port.dtype == DType::kU8 ? 1.0 : 1.0 / 255);
  // ImageNet's figures are for values from 0 to 1.
  const bool imagenet = color && !letterbox && std::abs(result.scale * 255 - 1) < 0.01;
  const auto figures = [imagenet](const auto& usual, double neutral) {
    return imagenet ? std::vector(usual.begin(), usual.end()) : std::vector{neutral};
  };
  result.mean = per_channel(pick("mean", choices.mean, figures(kImageNetMean, 0)), input.channels());
  result.deviation = per_channel(pick("std", choices.deviation, figures(kImageNetDeviation, 1)), input.channels());
  check_suits(result, input);
  return result;
}

std::string flags_of_defaults(const Preprocessing& preprocessing) {
  return join(preprocessing.defaults, " ", [&](const std::string& key) {
    return format("--{} {}", key == "channel_order" ? "channel-order" : key, format_choice(preprocessing, key));
  });
}

std::string describe_defaults(const Preprocessing& preprocessing) {
  if (preprocessing.defaults.empty()) return {};
  return format(
      "preprocessing by default with {}. If the model was trained otherwise, give these flags or --preprocess FILE.",
      flags_of_defaults(preprocessing));
}

void add_preprocess_stage(Graphs& graphs, const ImageInput& input, const Preprocessing& preprocessing,
                          const std::vector<std::string>& labels) {
  graphs.programs.push_back({std::string(kPreprocessProgram), preprocess_graph(input, preprocessing.crop)});
  graphs.settings[std::string(kPreprocessingTopic)] = save_preprocessing(preprocessing);
  if (!labels.empty()) graphs.settings[std::string(kLabelsTopic)] = save_labels(labels);
}

void check_preprocess_stage(const Settings& saved, const Preprocessing& wanted) {
  const auto text = saved.find(std::string(kPreprocessingTopic));
  if (text == saved.end()) {
    fail(ErrorCode::kInvalidArgument, "this engine has no preprocessing. Build it again with `tenon build`.");
  }
  if (const ImageSize built = load_preprocessing(text->second).crop; built != wanted.crop) {
    fail(ErrorCode::kInvalidArgument, "this engine's preprocessing crops to {}x{}. Build it again with --crop {}.",
         built.height, built.width, format_choice(wanted, "crop"));
  }
}

Tensor preprocess_on_cpu(std::span<const Image> images, const ImageInput& input, const Preprocessing& preprocessing) {
  const int64_t batch = std::max(std::ssize(images), input.batch().min());
  ImageInput fixed = input;
  fixed.port.shape[0] = batch;
  return cpu::run(preprocess_graph(fixed, preprocessing.crop), pack_images(images, batch, preprocessing))
      .begin()
      ->second;
}

}  // namespace tenon
