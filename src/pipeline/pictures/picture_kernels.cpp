#include "pipeline/pictures/picture_kernels.h"

#include "base/arithmetic.h"
#include "driver/launch.h"

namespace tenon {

std::span<const std::pair<std::string_view, std::string_view>> picture_kernel_files();

namespace {

template <class Work>
void launch_picture_kernel(CUfunction function, Work& job, StreamHandle stream) {
  constexpr unsigned kThreads = 256;
  void* arguments[] = {&job};
  const auto blocks = static_cast<unsigned>(ceil_div(pictures::threads_of(job), kThreads));
  launch_kernel({.function = function, .grid = {blocks, 1, 1}, .threads = kThreads}, arguments, stream, false);
}

}  // namespace

PictureKernels::PictureKernels(int device)
    : module_(device, {nullptr, std::as_bytes(std::span(picture_kernel_files().front().second))}),
      video_to_rgb_(module_.function("tenon_video_to_rgb")),
      map_to_frame_(module_.function("tenon_map_to_frame")) {}

void PictureKernels::launch(pictures::VideoToRgb job, StreamHandle stream) const {
  launch_picture_kernel(video_to_rgb_, job, stream);
}

void PictureKernels::launch(pictures::MapToFrame job, StreamHandle stream) const {
  launch_picture_kernel(map_to_frame_, job, stream);
}

}  // namespace tenon
