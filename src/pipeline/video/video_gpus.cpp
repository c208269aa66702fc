#include "pipeline/video/video_gpus.h"

#include "base/address.h"
#include "base/error.h"
#include "pipeline/video/nvdec_decoder.h"

namespace tenon {

VideoGpus::VideoGpus(const Executors& executors, const ReadOptions& reading, size_t streams) : reading_(reading) {
  const bool is_needed = reading.decoder == VideoDecoding::kGpu;
  if (streams == 0 || reading.decoder == VideoDecoding::kCpu) return;
  if (executors.front()->engine() == nullptr) {
    if (is_needed) fail(ErrorCode::kInvalidArgument, "video cannot be decoded on a GPU when the model runs on the CPU");
    return;
  }
  // A frame is run where it was decoded, so some GPUs would have no work.
  if (!is_needed && streams < executors.size()) return;
  try {
    for (const auto& executor : executors)
      engines_.push_back(std::make_unique<VideoEngines>(executor->engine()->device()));
  } catch (const Error&) {
    if (is_needed) throw;
    engines_.clear();
  }
}

int VideoGpus::most_streams() const {
  int count = 0;
  for (const auto& engines : engines_) count += engines->most_streams();
  return count;
}

ReaderChoices VideoGpus::choices_for(size_t reader, const InputFile& input, bool paced,
                                     const std::atomic<bool>& stop) const {
  ReaderChoices choices = {
      .paced = paced, .every = reading_.every, .needs_gpu = reading_.decoder == VideoDecoding::kGpu};
  // A local camera gives plain pictures or JPEGs.
  const bool is_local_camera = input.kind == InputKind::kCamera && !is_address(input.path);
  if (is_empty() || (is_local_camera && !choices.needs_gpu)) return choices;
  choices.open_on_gpu = [&engines = *engines_[reader % engines_.size()], &stop, paced, every = reading_.every](
                            const InputFile& video, int64_t first_index) {
    return nvdec_decoder(engines, video, paced, stop, first_index, every);
  };
  return choices;
}

}  // namespace tenon
