#include "quantize/samples.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "media/folder.h"
#include "media/inputs.h"
#include "quantize/sample_kinds.h"

namespace tenon {
namespace {

constexpr size_t kHeldOutShare = 5;
constexpr size_t kMostHeldOut = 64;

struct SampleFiles {
  std::vector<std::string> images;
  std::vector<std::string> arrays;
};

bool names_sample(std::string_view path) {
  return names_readable_image(path) || extension_of(path) == "npz" || extension_of(path) == "npy";
}

SampleFiles list_files(const std::string& path, const SampleOptions& options) {
  std::error_code error;
  const bool is_one_file = !std::filesystem::is_directory(std::filesystem::status(path, error));
  if (error) fail(ErrorCode::kIo, "cannot read the samples in {}: {}", quote(path), error.message());
  FolderListing listing;
  if (!is_one_file) listing = list_folder(path, names_sample, "samples", [](const Error& fault) { throw fault; });
  if (is_one_file && names_sample(path)) listing.files = {path};
  if (options.notice && !listing.passed_over.empty()) options.notice(listing.passed_over);
  std::ranges::sort(listing.files);
  SampleFiles files;
  for (std::string& file : listing.files)
    (names_readable_image(file) ? files.images : files.arrays).push_back(std::move(file));
  return files;
}

}  // namespace

void announce_spread(size_t count, const SampleOptions& options) {
  if (std::cmp_less_equal(count, options.most) || !options.notice) return;
  options.notice(format("taking {} of the {} samples, evenly spread. --samples N takes more.", options.most, count));
}

Samples open_samples(const std::string& path, const SourceModel& model, const SampleOptions& options) {
  const SampleFiles files = list_files(path, options);
  if (files.images.empty() && files.arrays.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "there are no samples in {}. Name a folder of images (JPEG, PNG, WebP, BMP) or of arrays (.npz, .npy) like "
         "those that the model will meet.",
         quote(path));
  }
  if (!files.images.empty() && !files.arrays.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "{} holds both images, such as {}, and arrays, such as {}. Keep one kind of sample in the folder.",
         quote(path), quote(files.images.front()), quote(files.arrays.front()));
  }
  if (files.arrays.empty()) return image_samples(files.images, model, options);
  return array_samples(files.arrays, model, options);
}

SampleSplit hold_out(const std::vector<Sample>& samples) {
  const size_t count = samples.size();
  const size_t held = count < 2 ? 0 : std::clamp<size_t>(count / kHeldOutShare, 1, kMostHeldOut);
  SampleSplit split;
  for (size_t i = 0; i < count; ++i) {
    const bool is_held = (i + 1) * held / count > i * held / count;
    (is_held ? split.held_out : split.fitted).push_back(samples[i]);
  }
  return split;
}

}  // namespace tenon
