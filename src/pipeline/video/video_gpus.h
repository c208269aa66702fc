#pragma once

#include "media/video_reader.h"
#include "pipeline/pipeline.h"
#include "pipeline/video/video_engines.h"

namespace tenon {

/// Shares the videos of one run among the decoders of its GPUs. Any thread may use it.
class VideoGpus {
 public:
  /// For a run that reads up to `streams` videos at once. It has no GPU where FFmpeg is to decode, and throws
  /// kUnsupported if that is against the options.
  VideoGpus(const Executors& executors, const ReadOptions& reading, size_t streams);

  bool is_empty() const { return engines_.empty(); }
  /// The most that have had a decoder at once.
  int most_streams() const;

  /// For the reader with this number, from 0 to `streams`. `stop` and this must outlive what they open.
  ReaderChoices choices_for(size_t reader, const InputFile& input, bool paced, const std::atomic<bool>& stop) const;
  int device_of(size_t reader) const { return engines_[reader % engines_.size()]->device(); }

 private:
  ReadOptions reading_;
  std::vector<std::unique_ptr<VideoEngines>> engines_;
};

}  // namespace tenon
