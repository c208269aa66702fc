// H.264 and HEVC as hardware decoders take them: each unit behind a start code, and the parameter sets among the
// pictures. MP4, Matroska and FLV put a length before each unit, and keep the sets apart.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace tenon {

enum class VideoCodec : uint8_t { kH264, kHevc, kVp9, kAv1 };

class AnnexB {
 public:
  /// From a container's own data for kH264 or kHevc, in either form. False if that is damaged.
  bool configure(VideoCodec codec, std::string_view data);
  /// Rewrites one picture. False if it is damaged, and then what is left is its start.
  bool convert(std::vector<uint8_t>& packet);
  bool has_lengths() const { return length_bytes_ > 0; }
  /// The next picture gets the container's parameter sets again, as a new decoder needs.
  void start_afresh() { are_sets_new_ = true; }

 private:
  std::vector<uint8_t> parameter_sets_;
  bool are_sets_new_ = false;
  size_t length_bytes_ = 0;  ///< Zero where the units have start codes already.
  std::vector<uint8_t> converted_;
};

/// Whether a picture with start codes refers to nothing before it, and lets no later one do so.
bool has_h264_idr(std::span<const uint8_t> packet);
/// The other of H.264 and HEVC if its first parameter set is among these units with start codes, or else `present`.
VideoCodec codec_announced_by(std::span<const uint8_t> packet, VideoCodec present);

}  // namespace tenon
