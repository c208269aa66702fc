// The data that a model is calibrated on, read one sample at a time.
#pragma once

#include "perception/detection/head.h"
#include "perception/image_stage.h"

namespace tenon {

/// The inputs of one run of the network.
struct Sample {
  std::string name;  ///< For messages, and quoted already.
  /// Reads the file again on each call, from one thread at a time. Throws for one that is damaged.
  std::function<TensorMap()> read;
};

struct Samples {
  std::vector<Sample> items;    ///< Never empty.
  ImportOptions import;         ///< With these, the model takes every sample.
  bool are_classified = false;  ///< They are images, and the model gives a score for each class.
};

struct SampleOptions {
  /// As `--shape` gave them. Where the model allows it, samples run one at a time whatever batch these name.
  ImportOptions import;
  ImageOptions images;
  HeadChoices head;  ///< Any choice here makes the model a detector.
  /// Of more than this many images or arrays, an even spread is taken.
  int most = 512;
  std::function<void(std::string_view message)> notice;  ///< May be empty.
};

/// `path` is a folder, searched with its subfolders, or one file. It holds either images, which are
/// preprocessed as the model's engine would, or .npz and .npy files, whose first axis may stack several samples. Throws
/// kInvalidArgument, naming the file, if there is no sample, or an array has the wrong shape or is not finite.
Samples open_samples(const std::string& path, const SourceModel& model, const SampleOptions& options);

/// `most` of the items, evenly spread, or all if there are no more.
template <class T>
std::vector<T> spread_of(const std::vector<T>& items, size_t most) {
  if (items.size() <= most) return items;
  std::vector<T> chosen;
  chosen.reserve(most);
  for (size_t i = 0; i < most; ++i) chosen.push_back(items[i * items.size() / most]);
  return chosen;
}

struct SampleSplit {
  std::vector<Sample> fitted;
  std::vector<Sample> held_out;  ///< A fifth, and at most 64. Empty only if there is one sample.
};
SampleSplit hold_out(const std::vector<Sample>& samples);

}  // namespace tenon
