// What we use of the driver's libnvcuvid, which is opened at run time. The CUDA headers do not declare it. The tests'
// stand-in is built with NVIDIA's own declarations, and so checks these.
#pragma once

#include "driver/api.h"

namespace tenon::cuvid {

// The library's own types, whose width differs between systems.
using Long = unsigned long;
using Handle = void*;

enum Codec : int { kH264 = 4, kHevc = 8, kVp9 = 10, kAv1 = 11 };
constexpr int kChroma420 = 1;
constexpr int kNv12 = 0, kP016 = 1;
constexpr Long kOnVideoEngines = 4;
constexpr Long kEndOfStream = 1, kHasTime = 2, kWholePicture = 8;
constexpr int kInProgress = 1, kFailed = 8, kConcealed = 9;

struct Abilities {
  Codec codec;
  int chroma;
  unsigned extra_bits;
  unsigned reserved[3];
  unsigned char is_supported, engines;
  unsigned short surface_formats;
  unsigned max_width, max_height, max_macroblocks;
  unsigned short min_width, min_height;
  unsigned unused[11];
};

struct Sequence {
  Codec codec;
  unsigned frame_rate[2];
  unsigned char is_progressive, extra_bits, extra_chroma_bits, least_surfaces;
  unsigned coded_width, coded_height;
  int left, top, right, bottom;
  int chroma;
  unsigned bit_rate;
  int aspect[2];
  unsigned char signal, primaries, transfer, matrix;
  unsigned header_bytes;

  bool is_full_range() const { return (signal & 8) != 0; }
};

struct DecoderRequest {
  Long width, height, surfaces;
  Codec codec;
  int chroma;
  Long flags, extra_bits, is_intra_only, max_width, max_height, reserved;
  short source_area[4];
  int surface_format, deinterlacing;
  Long target_width, target_height, mapped_surfaces;
  Handle lock;
  short target_area[4];
  Long unused[5];
};

/// The start of what the parser hands to the decoder.
struct Picture {
  int macroblocks[2];
  int surface;
};

struct Display {
  int surface;
  int is_progressive, is_top_field_first, repeated_fields;
  long long time;
};

struct ParserRequest {
  Codec codec;
  unsigned surfaces, ticks_per_second, error_threshold, display_delay;
  unsigned reserved[5];
  void* user;
  // Each gives zero to fail. The first otherwise gives the number of surfaces.
  int (*on_sequence)(void* user, Sequence*);
  int (*on_picture)(void* user, Picture*);
  int (*on_display)(void* user, Display*);
  void* unused[8];
};

struct Packet {
  Long flags, size;
  const unsigned char* bytes;
  long long time;
};

struct Mapping {
  int is_progressive;
  int fields[13];
  CUstream stream;
  unsigned reserved[46];
  void* unused[2];
};

struct Status {
  int status;
  unsigned reserved[31];
  void* unused[8];
};

struct Library {
  CUresult (*get_abilities)(Abilities*);
  CUresult (*create_parser)(Handle*, ParserRequest*);
  CUresult (*parse)(Handle, Packet*);
  CUresult (*destroy_parser)(Handle);
  CUresult (*create_decoder)(Handle*, DecoderRequest*);
  CUresult (*decode)(Handle, Picture*);
  CUresult (*get_status)(Handle, int surface, Status*);
  CUresult (*map)(Handle, int surface, unsigned long long* address, unsigned* pitch_bytes, Mapping*);
  CUresult (*unmap)(Handle, unsigned long long address);
  CUresult (*destroy_decoder)(Handle);
};

/// The one that TENON_NVCUVID names, or else the system's. Throws kUnsupported, with the cause and the cure.
const Library& library();

}  // namespace tenon::cuvid
