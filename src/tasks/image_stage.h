// The stage that turns images into a network's input.
#pragma once

#include "compiler/build.h"
#include "tasks/image_choices.h"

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

/// Fills in defaults, and records which. Throws kInvalidArgument for choices that do not suit the input.
Preprocessing resolve(const ImageChoices& choices, const ImageInput& input);

/// A sentence that gives each default as the flag that would choose it, or nothing if there are none.
std::string describe_defaults(const Preprocessing& preprocessing);

/// The program that takes what `pack_images` gives. Only `size` is fixed in it.
Graph preprocess_graph(const ImageInput& input, ImageSize size);

}  // namespace tenon
