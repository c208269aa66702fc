#include "pipeline/video/cuvid.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/os.h"

namespace tenon::cuvid {
namespace {

Library open_cuvid() {
  const std::string chosen = variable("TENON_NVCUVID");
  void* const opened = os::open_library(chosen.empty() ? "libnvcuvid.so.1" : chosen);
  if (opened == nullptr) {
    fail(ErrorCode::kUnsupported,
         "the driver's video decoder was not found ({}). Install it, as with `apt install libnvidia-decode-580`; a "
         "container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,video",
         printable(os::library_error()));
  }
  const auto find = [&]<class Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(os::symbol_in(opened, name));
    if (function == nullptr) fail(ErrorCode::kUnsupported, "libnvcuvid has no function {}. Update the driver", name);
  };
  Library found{};
  find("cuvidGetDecoderCaps", found.get_abilities);
  find("cuvidCreateVideoParser", found.create_parser);
  find("cuvidParseVideoData", found.parse);
  find("cuvidDestroyVideoParser", found.destroy_parser);
  find("cuvidCreateDecoder", found.create_decoder);
  find("cuvidDecodePicture", found.decode);
  find("cuvidGetDecodeStatus", found.get_status);
  find("cuvidMapVideoFrame64", found.map);
  find("cuvidUnmapVideoFrame64", found.unmap);
  find("cuvidDestroyDecoder", found.destroy_decoder);
  return found;
}

}  // namespace

const Library& library() {
  static const Library opened = open_cuvid();
  return opened;
}

}  // namespace tenon::cuvid
