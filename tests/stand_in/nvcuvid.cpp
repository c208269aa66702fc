// A stand-in for libnvcuvid, chosen with TENON_NVCUVID. It decodes with libavcodec into host memory, which is the
// stand-in driver's device memory, and aborts if its caller breaks a rule of NVIDIA's header. The tests that need
// FFmpeg build it.
//   TENON_STAND_IN_DECODERS  the most decoders at once
//   TENON_STAND_IN_AV1       if it is set, the GPU decodes AV1
#include <cuda.h>
#include <ffnvcodec/dynlink_nvcuvid.h>
extern "C" {
#include <libavcodec/avcodec.h>
#include <libavutil/pixdesc.h>
}

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "pipeline/video/cuvid.h"

namespace ours = tenon::cuvid;
static_assert(sizeof(ours::Abilities) == sizeof(CUVIDDECODECAPS) && sizeof(ours::Sequence) == sizeof(CUVIDEOFORMAT) &&
              sizeof(ours::DecoderRequest) == sizeof(CUVIDDECODECREATEINFO) &&
              sizeof(ours::Display) == sizeof(CUVIDPARSERDISPINFO) &&
              sizeof(ours::ParserRequest) == sizeof(CUVIDPARSERPARAMS) &&
              sizeof(ours::Packet) == sizeof(CUVIDSOURCEDATAPACKET) &&
              sizeof(ours::Mapping) == sizeof(CUVIDPROCPARAMS) &&
              offsetof(ours::Mapping, stream) == offsetof(CUVIDPROCPARAMS, output_stream) &&
              sizeof(ours::Status) == sizeof(CUVIDGETDECODESTATUS));

namespace {

struct FreeContext {
  void operator()(AVCodecContext* context) const { avcodec_free_context(&context); }
};
using Context = std::unique_ptr<AVCodecContext, FreeContext>;

void insist(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "stand-in nvcuvid: %s\n", rule);
  std::abort();
}

struct Decoder {
  CUVIDDECODECREATEINFO info;
  std::vector<uint8_t> mapped;
  int polls = 0;
};

std::atomic<int> decoders = 0;
/// What the display callback is being told of.
thread_local const AVFrame* shown = nullptr;

class Parser {
 public:
  explicit Parser(const CUVIDPARSERPARAMS& request) : request_(request) {}

  ~Parser() { av_parser_close(cutter_); }

  bool parse(const CUVIDSOURCEDATAPACKET& given) {
    const bool has_units = request_.CodecType == cudaVideoCodec_H264 || request_.CodecType == cudaVideoCodec_HEVC;
    const bool is_picture = (given.flags & CUVID_PKT_ENDOFPICTURE) != 0;
    insist(has_units || !is_picture, "a packet of VP9 or AV1 may hold several pictures");
    std::vector<uint8_t> bytes(given.payload, given.payload + given.payload_size);
    if ((given.flags & CUVID_PKT_ENDOFSTREAM) != 0) return (cutter_ == nullptr || cut({}, 0)) && drain();
    return has_units && !is_picture ? cut(bytes, given.timestamp) : decode(bytes, given.timestamp);
  }

 private:
  /// Finds the pictures in any run of bytes. An empty one gives the last.
  bool cut(std::vector<uint8_t> bytes, CUvideotimestamp time) {
    const Context context = open();
    if (cutter_ == nullptr) cutter_ = av_parser_init(context->codec_id);
    const int size = static_cast<int>(bytes.size());
    bytes.resize(bytes.size() + AV_INPUT_BUFFER_PADDING_SIZE);
    int done = 0;
    do {
      uint8_t* picture = nullptr;
      int length = 0;
      done += av_parser_parse2(cutter_, context.get(), &picture, &length, &bytes[done], size - done, 0, 0, 0);
      if (length > 0 && !decode({picture, picture + length}, time)) return false;
    } while (done < size);
    return true;
  }

  bool decode(std::vector<uint8_t> bytes, CUvideotimestamp time) {
    const int size = static_cast<int>(bytes.size());
    bytes.resize(bytes.size() + AV_INPUT_BUFFER_PADDING_SIZE);
    AVPacket packet{};
    packet.data = bytes.data();
    packet.size = size;
    // Only a packet that starts a sequence tells a new decoder its size.
    Context fresh = open();
    avcodec_send_packet(fresh.get(), &packet);
    if (fresh->pix_fmt != AV_PIX_FMT_NONE && fresh->width > 0 && !begin_sequence(*fresh)) return false;
    if (!context_) return true;
    packet.pts = ++pictures_;
    times_[pictures_] = time;
    if (avcodec_send_packet(context_.get(), &packet) < 0) return true;
    CUVIDPICPARAMS picture{};
    picture.CurrPicIdx = static_cast<int>(pictures_ % surfaces_);
    return request_.pfnDecodePicture(request_.pUserData, &picture) != 0 && show();
  }

  Context open() const {
    const AVCodec* codec = avcodec_find_decoder(request_.CodecType == cudaVideoCodec_H264   ? AV_CODEC_ID_H264
                                                : request_.CodecType == cudaVideoCodec_HEVC ? AV_CODEC_ID_HEVC
                                                : request_.CodecType == cudaVideoCodec_VP9  ? AV_CODEC_ID_VP9
                                                                                            : AV_CODEC_ID_AV1);
    Context context(avcodec_alloc_context3(codec));
    context->thread_count = 1;
    context->apply_cropping = 0;
    context->has_b_frames = request_.CodecType == cudaVideoCodec_H264 ? 2 : 0;
    insist(avcodec_open2(context.get(), codec, nullptr) == 0, "libavcodec did not start");
    return context;
  }

  bool begin_sequence(const AVCodecContext& found) {
    const AVPixFmtDescriptor& pixels = *av_pix_fmt_desc_get(found.pix_fmt);
    CUVIDEOFORMAT format;
    std::memset(&format, 0, sizeof format);
    format.codec = request_.CodecType;
    format.progressive_sequence = 1;
    format.bit_depth_luma_minus8 = format.bit_depth_chroma_minus8 = pixels.comp[0].depth - 8;
    format.min_num_decode_surfaces = 20;
    format.coded_width = std::max(found.coded_width, found.width);
    format.coded_height = std::max(found.coded_height, found.height);
    format.display_area = {0, 0, found.width, found.height};
    format.chroma_format = pixels.log2_chroma_h == 1 ? cudaVideoChromaFormat_420 : cudaVideoChromaFormat_444;
    format.video_signal_description.video_full_range_flag = found.color_range == AVCOL_RANGE_JPEG;
    format.video_signal_description.matrix_coefficients = found.colorspace;
    if (context_ && std::memcmp(&format, &format_, sizeof format) == 0) return true;
    if (!drain()) return false;
    std::memcpy(&format_, &format, sizeof format);
    surfaces_ = request_.pfnSequenceCallback(request_.pUserData, &format);
    insist(surfaces_ == 0 || surfaces_ >= format.min_num_decode_surfaces, "too few surfaces");
    if (surfaces_ > 0) context_ = open();
    return surfaces_ > 0;
  }

  bool drain() {
    const bool went_well = !context_ || (avcodec_send_packet(context_.get(), nullptr) == 0 && show());
    context_.reset();
    return went_well;
  }

  bool show() {
    AVFrame* frame = av_frame_alloc();
    bool went_well = true;
    while (went_well && avcodec_receive_frame(context_.get(), frame) == 0) {
      CUVIDPARSERDISPINFO display = {static_cast<int>(frame->pts % surfaces_), 1, 0, 0, times_[frame->pts]};
      times_.erase(frame->pts);
      shown = frame;
      went_well = request_.pfnDisplayPicture(request_.pUserData, &display) != 0;
      shown = nullptr;
    }
    av_frame_free(&frame);
    return went_well;
  }

  CUVIDPARSERPARAMS request_;
  CUVIDEOFORMAT format_{};
  Context context_;
  AVCodecParserContext* cutter_ = nullptr;
  int surfaces_ = 0;
  int64_t pictures_ = 0;
  std::map<int64_t, CUvideotimestamp> times_;
};

}  // namespace

extern "C" {

/// As an H200's.
CUresult cuvidGetDecoderCaps(CUVIDDECODECAPS* caps) {
  const cudaVideoCodec codec = caps->eCodecType;
  caps->bIsSupported = (codec != cudaVideoCodec_AV1 || std::getenv("TENON_STAND_IN_AV1") != nullptr) &&
                       (codec != cudaVideoCodec_H264 || caps->nBitDepthMinus8 == 0);
  caps->nMaxWidth = caps->nMaxHeight = 4096;
  caps->nMaxMBCount = 65'536;
  caps->nMinWidth = codec == cudaVideoCodec_H264 ? 48 : codec == cudaVideoCodec_HEVC ? 144 : 128;
  caps->nMinHeight = codec == cudaVideoCodec_H264 ? 16 : caps->nMinWidth;
  return CUDA_SUCCESS;
}

CUresult cuvidCreateVideoParser(CUvideoparser* parser, CUVIDPARSERPARAMS* request) {
  av_log_set_level(AV_LOG_QUIET);
  *parser = new Parser(*request);
  return CUDA_SUCCESS;
}

CUresult cuvidParseVideoData(CUvideoparser parser, CUVIDSOURCEDATAPACKET* packet) {
  return static_cast<Parser*>(parser)->parse(*packet) ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

CUresult cuvidDestroyVideoParser(CUvideoparser parser) {
  delete static_cast<Parser*>(parser);
  return CUDA_SUCCESS;
}

CUresult cuvidCreateDecoder(CUvideodecoder* decoder, CUVIDDECODECREATEINFO* info) {
  insist(info->ulTargetWidth == info->ulWidth && info->ulTargetHeight == info->ulHeight, "the stand-in does not scale");
  insist((info->OutputFormat == cudaVideoSurfaceFormat_P016) == (info->bitDepthMinus8 > 0) &&
             info->ChromaFormat == cudaVideoChromaFormat_420 && info->ulNumOutputSurfaces > 0,
         "the surfaces do not suit the video");
  const char* const most = std::getenv("TENON_STAND_IN_DECODERS");
  if (++decoders > (most != nullptr ? std::atoi(most) : INT32_MAX)) {
    --decoders;
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *decoder = new Decoder{*info};
  return CUDA_SUCCESS;
}

CUresult cuvidDestroyDecoder(CUvideodecoder handle) {
  const std::unique_ptr<Decoder> decoder(static_cast<Decoder*>(handle));
  insist(decoder->mapped.empty(), "a surface is still mapped");
  --decoders;
  return CUDA_SUCCESS;
}

CUresult cuvidDecodePicture(CUvideodecoder decoder, CUVIDPICPARAMS* picture) {
  insist(picture->CurrPicIdx < static_cast<int>(static_cast<Decoder*>(decoder)->info.ulNumDecodeSurfaces),
         "no such surface");
  return CUDA_SUCCESS;
}

CUresult cuvidGetDecodeStatus(CUvideodecoder decoder, int /*surface*/, CUVIDGETDECODESTATUS* status) {
  status->decodeStatus = ++static_cast<Decoder*>(decoder)->polls % 4 == 0 ? cuvidDecodeStatus_InProgress
                         : shown->decode_error_flags != 0                 ? cuvidDecodeStatus_Error_Concealed
                                                                          : cuvidDecodeStatus_Success;
  return CUDA_SUCCESS;
}

CUresult cuvidMapVideoFrame64(CUvideodecoder handle, int /*surface*/, unsigned long long* address, unsigned* pitch,
                              CUVIDPROCPARAMS* /*options*/) {
  Decoder& decoder = *static_cast<Decoder*>(handle);
  insist(decoder.mapped.empty() && shown != nullptr, "a surface is mapped already, or none is being shown");
  const int width = shown->width, height = shown->height, extra_bits = static_cast<int>(decoder.info.bitDepthMinus8);
  insist(width <= static_cast<int>(decoder.info.ulWidth) && height <= static_cast<int>(decoder.info.ulHeight),
         "the decoder is of another size");
  const size_t rows = (decoder.info.ulHeight + 1) / 2 * 2;
  *pitch = (2 * decoder.info.ulWidth + 511) / 512 * 512;
  decoder.mapped.assign(*pitch * rows * 3 / 2, 0xEE);
  const auto copy = [&](int plane, int x, int y, size_t to_row, int to_column) {
    const uint8_t* const from = shown->data[plane] + y * shown->linesize[plane];
    uint8_t* const to = &decoder.mapped[to_row * *pitch];
    if (extra_bits == 0) to[to_column] = from[x];
    if (extra_bits > 0)
      reinterpret_cast<uint16_t*>(to)[to_column] = reinterpret_cast<const uint16_t*>(from)[x] << (8 - extra_bits);
  };
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) copy(0, x, y, y, x);
    for (int x = 0; y % 2 == 0 && x < width + width % 2; ++x) copy(1 + x % 2, x / 2, y / 2, rows + y / 2, x);
  }
  *address = reinterpret_cast<uintptr_t>(decoder.mapped.data());
  return CUDA_SUCCESS;
}

CUresult cuvidUnmapVideoFrame64(CUvideodecoder handle, unsigned long long address) {
  std::vector<uint8_t>& mapped = static_cast<Decoder*>(handle)->mapped;
  insist(!mapped.empty() && address == reinterpret_cast<uintptr_t>(mapped.data()), "that is not the mapped surface");
  mapped.clear();
  return CUDA_SUCCESS;
}
}
