// FFmpeg takes the pictures out of their container, and NVIDIA's parser calls back three times: when the format
// changes, when a picture can be decoded, and when one is to be shown. Our kernel then copies that one out of the
// decoder's few surfaces, as upright RGB.
#include "pipeline/video/nvdec_decoder.h"

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "base/error.h"
#include "pipeline/video/conversion.h"

namespace tenon {
namespace {

constexpr cuvid::Codec kCuvidCodecs[] = {cuvid::kH264, cuvid::kHevc, cuvid::kVp9, cuvid::kAv1};
/// The pictures of a file that are decoded while an earlier one is copied. A live one's are shown at once.
constexpr int kPicturesAhead = 3;
constexpr int kMostSurfaces = 32;
constexpr auto kDecodePoll = std::chrono::microseconds(500);
/// More than lie between two key frames. After so many that show nothing, the stream is given up.
constexpr int kMostFruitlessPackets = 600;

class NvdecDecoder final : public VideoDecoder {
 public:
  NvdecDecoder(VideoEngines& engines, const InputFile& input, bool paced, const std::atomic<bool>& stop,
               int64_t first_index, int every)
      : engines_(engines),
        is_camera_(input.kind == InputKind::kCamera),
        delay_(paced || is_camera_ ? 0 : kPicturesAhead),
        next_index_(first_index),
        every_(every),
        video_(input, paced, stop),
        stream_(engines.device()),
        copied_(engines.device(), /*sleeps=*/true) {}

  bool read(VideoPicture& picture) override {
    const DeviceScope scope(engines_.device());
    while (shown_.empty() && !has_ended_) {
      try {
        advance();
      } catch (const DecoderRefusal& refusal) {
        ending_ = {.refusal = refusal.cause, .lacked_room = refusal.lacks_room};
        has_ended_ = true;
      }
    }
    if (shown_.empty()) return false;
    shown_.front().image.pixels = std::move(picture.image.pixels);
    picture = std::move(shown_.front());
    shown_.pop_front();
    return true;
  }

  std::string take_damage() override { return std::exchange(new_damage_, ""); }

  VideoOutcome finish() override {
    if (ending_) return *ending_;
    VideoOutcome outcome = video_.finish(look_ != nullptr, next_index_ == 0);
    if (!first_damage_.empty()) outcome.fault = first_damage_ + (outcome.fault.empty() ? "" : " ; " + outcome.fault);
    return outcome;
  }

 private:
  /// Whether each packet is one picture that may be shown out of turn, and the decoder tells how it went.
  bool is_h26x() const { return codec_ == VideoCodec::kH264 || codec_ == VideoCodec::kHevc; }

  void note_damage(std::string_view what, int64_t ticks) {
    new_damage_ = format("{} at {:.2f} s", what, static_cast<double>(ticks) / kTicksPerSecond);
    if (first_damage_.empty()) first_damage_ = new_damage_;
  }

  void advance() {
    if (!video_.read(packet_)) {
      has_ended_ = true;
      return drain();
    }
    if (packet_.is_damaged) note_damage("a picture is cut", packet_.ticks);
    if (parser_ && packet_.codec != codec_) {
      note_damage("the codec changes", packet_.ticks);
      drain();
    }
    if (!parser_ && (packet_.is_key || !packet_.is_one_picture)) open_parser();
    if (parser_ && !packet_.bytes.empty()) feed();
    if (!parser_) video_.start_afresh();
    if (++fruitless_packets_ < kMostFruitlessPackets) return;
    if (!is_camera_ || !look_) throw DecoderRefusal{"its pictures cannot be decoded there"};
    ending_ = {.fault = std::string(kUndecodable)};
    has_ended_ = true;
  }

  /// Nothing may be thrown through the parser.
  template <auto kMember, class Argument>
  static int call_back(void* user, Argument* argument) {
    auto& self = *static_cast<NvdecDecoder*>(user);
    try {
      if (!self.thrown_) return (self.*kMember)(*argument);
    } catch (...) {
      self.thrown_ = std::current_exception();
    }
    return 0;
  }

  void open_parser() {
    codec_ = packet_.codec;
    starts_open_ = codec_ == VideoCodec::kH264 && !has_h264_idr(packet_.bytes);
    first_key_surface_.reset();
    // Like FFmpeg, it shows what it can of a damaged picture.
    cuvid::ParserRequest request{.codec = kCuvidCodecs[static_cast<size_t>(codec_)],
                                 .surfaces = 1,
                                 .ticks_per_second = kTicksPerSecond,
                                 .error_threshold = 100,
                                 .display_delay = static_cast<unsigned>(delay_),
                                 .user = this,
                                 .on_sequence = call_back<&NvdecDecoder::begin_sequence>,
                                 .on_picture = call_back<&NvdecDecoder::decode>,
                                 .on_display = call_back<&NvdecDecoder::show>};
    cuvid::Handle parser = nullptr;
    if (cuvid::library().create_parser(&parser, &request) != CUDA_SUCCESS)
      throw DecoderRefusal{"the driver has no parser for its codec"};
    parser_ = {parser, {engines_.device(), [](void* made) { cuvid::library().destroy_parser(made); }}};
  }

  bool parse(cuvid::Packet packet) {
    const CUresult result = cuvid::library().parse(parser_.get(), &packet);
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    return result == CUDA_SUCCESS;
  }

  void feed() {
    are_times_reordered_ |= last_ticks_ > packet_.ticks;
    last_ticks_ = packet_.ticks;
    if (packet_.is_key) key_ticks_ = packet_.ticks;
    was_decoded_ = false;
    const bool is_whole = is_h26x() && packet_.is_one_picture;
    const bool parsed = parse({cuvid::kHasTime | (is_whole ? cuvid::kWholePicture : 0), packet_.bytes.size(),
                               packet_.bytes.data(), packet_.ticks});
    // Pictures that are shown before their key frame may refer to what a trim or a splice took away.
    const bool is_lost = is_whole && !was_decoded_ && look_ && packet_.ticks >= key_ticks_;
    if (!parsed || is_lost) note_damage("a picture is lost", packet_.ticks);
    if (!parsed) drain();
  }

  /// Shows what is held back. The next key frame then starts afresh.
  void drain() {
    if (parser_) parse({.flags = cuvid::kEndOfStream});
    parser_.reset();
    unshown_.clear();
  }

  int begin_sequence(const cuvid::Sequence& sequence) {
    engines_.check(sequence);
    const DecoderShape shape = {sequence.codec, sequence.coded_width, sequence.coded_height, sequence.extra_bits,
                                std::min(sequence.least_surfaces + delay_ + 1, kMostSurfaces)};
    if (!decoder_ || shape != shape_) {
      // VP9 and AV1 may then refer to pictures of the old size, which a new decoder would not have.
      if (decoder_ && !is_h26x() && !packet_.is_key) throw DecoderRefusal{"its size changes between key frames"};
      decoder_.reset();
      unshown_.clear();
      decoder_ = engines_.open_decoder(shape);
      shape_ = shape;
    }
    conversion_ = conversion_for(sequence, video_.traits());
    return shape_.surfaces;
  }

  int decode(cuvid::Picture& picture) {
    if (!decoder_ || cuvid::library().decode(decoder_.get(), &picture) != CUDA_SUCCESS) return 0;
    was_decoded_ = true;
    if (std::exchange(starts_open_, false)) first_key_surface_ = picture.surface;
    unshown_[picture.surface] = packet_.ticks;
    if (is_h26x()) left_out_.erase(picture.surface);
    if (packet_.is_left_out) left_out_.insert(is_h26x() ? picture.surface : packet_.ticks);
    return 1;
  }

  /// The parser hands out times in turn, so they slip wherever it leaves a picture out.
  std::optional<int64_t> take_time(const cuvid::Display& display) {
    if (!is_h26x()) return display.time;
    const auto own = unshown_.find(display.surface);
    if (own == unshown_.end()) return std::nullopt;
    // A container that has only the times of decoding gives them in order.
    if (!are_times_reordered_ || !packet_.is_one_picture)
      std::swap(own->second, std::ranges::min_element(unshown_, {}, [](auto& entry) { return entry.second; })->second);
    return unshown_.extract(own).mapped();
  }

  /// Waits for a picture that was not copied.
  bool is_decoded_whole(int surface) const {
    cuvid::Status status{};
    while (is_h26x() && cuvid::library().get_status(decoder_.get(), surface, &status) == CUDA_SUCCESS &&
           status.status == cuvid::kInProgress) {
      std::this_thread::sleep_for(kDecodePoll);
    }
    return status.status != cuvid::kFailed && status.status != cuvid::kConcealed;
  }

  int show(const cuvid::Display& display) {
    // Where H.264 starts in an open group, the pictures before its key frame lack what they refer to.
    if (first_key_surface_.value_or(display.surface) != display.surface) {
      unshown_.erase(display.surface);
      return 1;
    }
    first_key_surface_.reset();
    const std::optional<int64_t> ticks = decoder_ ? take_time(display) : std::nullopt;
    if (!ticks) return 1;
    fruitless_packets_ = 0;
    if (left_out_.erase(is_h26x() ? display.surface : *ticks) > 0) return 1;
    shown_ticks_ = std::max(*ticks, shown_ticks_ + 1);
    if (!look_) look_ = std::make_shared<VideoLook>(video_.traits().look);
    VideoPicture picture = {.image = {conversion_.width, conversion_.height},
                            .time_seconds = static_cast<double>(shown_ticks_) / kTicksPerSecond,
                            .frame_rate = video_.traits().frame_rate,
                            .look = look_};
    if (next_index_ % every_ == 0) {
      picture.on_gpu = copy_of(display.surface);
      if (!picture.on_gpu) return 0;
    }
    if (!is_decoded_whole(display.surface)) note_damage("a picture has errors", *ticks);
    ++next_index_;
    shown_.push_back(std::move(picture));
    return 1;
  }

  /// Null if the decoder does not give the surface.
  std::shared_ptr<const uint8_t> copy_of(int surface) {
    pictures::VideoToRgb job = conversion_;
    std::shared_ptr<uint8_t> rgb =
        engines_.frames().take(size_t{3} * pictures::kGroupPixels * pictures::threads_of(job));
    cuvid::Mapping mapping{.is_progressive = 1, .stream = stream_.handle()};
    unsigned pitch_bytes = 0;
    if (cuvid::library().map(decoder_.get(), surface, &job.luma, &pitch_bytes, &mapping) != CUDA_SUCCESS)
      return nullptr;
    const std::shared_ptr<void> unmapper(decoder_.get(), [&](void* made) { cuvid::library().unmap(made, job.luma); });
    job.pitch_bytes = static_cast<int>(pitch_bytes);
    job.chroma = job.luma + uint64_t{pitch_bytes} * (shape_.height + shape_.height % 2);
    job.rgb = reinterpret_cast<uintptr_t>(rgb.get());
    engines_.kernels().launch(job, stream_.handle());
    copied_.record(stream_.handle());
    copied_.synchronize();
    return rgb;
  }

  VideoEngines& engines_;
  bool is_camera_;
  int delay_;
  int64_t next_index_;
  int every_;
  CodedVideo video_;
  Stream stream_;
  Event copied_;

  std::shared_ptr<void> decoder_;
  DecoderShape shape_;
  pictures::VideoToRgb conversion_{};
  Owned<void> parser_;
  VideoCodec codec_ = VideoCodec::kH264;  ///< The parser's.
  std::exception_ptr thrown_;             ///< By a callback.

  CodedPicture packet_;
  bool was_decoded_ = false;
  int fruitless_packets_ = 0;
  std::optional<int64_t> last_ticks_;
  int64_t key_ticks_ = 0;
  bool starts_open_ = false;
  std::optional<int> first_key_surface_;  ///< Until it is shown.
  int64_t shown_ticks_ = -1;
  bool are_times_reordered_ = false;
  std::map<int, int64_t> unshown_;  ///< Their times, by surface.
  std::set<int64_t> left_out_;      ///< Their surfaces, or for VP9 and AV1 their times.
  std::deque<VideoPicture> shown_;
  std::shared_ptr<const VideoLook> look_;  ///< From the first picture on.

  std::string first_damage_;
  std::string new_damage_;
  bool has_ended_ = false;
  std::optional<VideoOutcome> ending_;  ///< If it was our doing.
};

}  // namespace

std::unique_ptr<VideoDecoder> nvdec_decoder(VideoEngines& engines, const InputFile& input, bool paced,
                                            const std::atomic<bool>& stop, int64_t first_index, int every) {
  return std::make_unique<NvdecDecoder>(engines, input, paced, stop, first_index, every);
}

}  // namespace tenon
