#include "quantize/samples.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "io/text.h"
#include "quantize/sample_kinds.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHeldOutShare = 5;
constexpr size_t kMostHeldOut = 64;
constexpr size_t kMostEntries = 5'000'000;

constexpr std::array<std::string_view, 6> kImageExtensions = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp"};

struct SampleFiles {
  std::vector<std::string> images;
  std::vector<std::string> arrays;

  void add(const fs::path& path) {
    const std::string extension = lower_case(path.extension().string());
    if (std::ranges::count(kImageExtensions, extension) > 0) images.push_back(path.string());
    if (extension == ".npz" || extension == ".npy") arrays.push_back(path.string());
  }
};

SampleFiles list_files(const std::string& path) {
  SampleFiles files;
  std::error_code error;
  if (!fs::is_directory(fs::status(path, error)) && !error) {
    files.add(path);
    return files;
  }
  size_t entries = 0;
  for (fs::recursive_directory_iterator at(path, error), end; !error && at != end; at.increment(error)) {
    if (++entries > kMostEntries)
      fail(ErrorCode::kUnsupported, "{} holds over {} files. Name a folder with only the samples.", quote(path),
           kMostEntries);
    // Hidden files include the "._name.jpg" that macOS leaves beside each image.
    if (at->path().filename().string().starts_with('.')) {
      at.disable_recursion_pending();
    } else if (std::error_code broken_link; !at->is_directory(broken_link)) {
      files.add(at->path());
    }
  }
  if (error) fail(ErrorCode::kIo, "cannot read the samples in {}: {}", quote(path), error.message());
  std::ranges::sort(files.images);
  std::ranges::sort(files.arrays);
  return files;
}

}  // namespace

void announce_spread(size_t count, const SampleOptions& options) {
  if (std::cmp_less_equal(count, options.most) || !options.notice) return;
  options.notice(format("taking {} of the {} samples, evenly spread. --samples N takes more.", options.most, count));
}

Samples open_samples(const std::string& path, const SourceModel& model, const SampleOptions& options) {
  const SampleFiles files = list_files(path);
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
