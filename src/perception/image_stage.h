// The stage that turns images into a network's input.
#pragma once

#include "compiler/build.h"
#include "media/image.h"
#include "perception/image_choices.h"

namespace tenon {

/// A network's only input, read as a batch of images.
struct ImageInput {
  Port port;
  bool channels_last = false;

  /// Nothing unless there is one input, of floats or uint8, as NCHW or NHWC with one channel or three.
  static std::optional<ImageInput> of(const Signature& signature);
  const Dim& batch() const { return port.shape[0]; }
  int channels() const { return static_cast<int>(port.shape[channels_last ? 3 : 1].constant()); }
  const Dim& height() const { return port.shape[channels_last ? 1 : 2]; }
  const Dim& width() const { return port.shape[channels_last ? 2 : 3]; }
  ImageSize typical_size() const;
};

/// A file of preprocessing, as it was when it was named, so that a later build sees the same.
struct ImageConfigFile {
  std::string path;
  std::string text;
};

std::vector<ImageConfigFile> read_image_configs(std::span<const std::string> paths);

/// What the user asked for. Flags come before files, files before what an engine saved, and that before metadata.
struct ImageOptions {
  ImageChoices flags;
  std::vector<ImageConfigFile> configs;  ///< The first comes first.

  bool empty() const { return flags == ImageChoices() && configs.empty(); }
};

/// The flags, over the files, over what an engine saved.
ImageChoices gather_choices(const ImageOptions& options, const Settings& saved, const ImageInput& input);

/// Fills in defaults, and records which: ImageNet's, or where the fit is kLetterbox Ultralytics', which are not
/// recorded. Throws kInvalidArgument for choices that do not suit the input.
Preprocessing resolve(const ImageChoices& choices, const ImageInput& input);

/// Each default as the flag that would choose it.
std::string flags_of_defaults(const Preprocessing& preprocessing);
/// A sentence that gives each default as the flag that would choose it, or nothing if there are none.
std::string describe_defaults(const Preprocessing& preprocessing);

/// Adds the program "preprocess", and saves its settings and the labels, if there are any.
void add_preprocess_stage(Graphs& graphs, const ImageInput& input, const Preprocessing& preprocessing,
                          const std::vector<std::string>& labels);
/// Throws unless an engine with these settings has that program, for the crop of `wanted`.
void check_preprocess_stage(const Settings& saved, const Preprocessing& wanted);

/// The network's input for `images`, computed on the CPU. Blank images follow if it takes no batch so short.
Tensor preprocess_on_cpu(std::span<const Image> images, const ImageInput& input, const Preprocessing& preprocessing);

}  // namespace tenon
