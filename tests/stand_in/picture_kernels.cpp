// The pipeline's own kernels come as PTX, which the stand-in cannot run. It runs the functions that they were made of.
#include "pipeline/pictures/picture_math.h"
#include "stand_in/state.h"

namespace tenon::stand_in {
namespace {

template <class Job>
void run_picture_kernel(void** arguments, const unsigned* grid, unsigned threads) {
  const Job& job = *static_cast<const Job*>(arguments[0]);
  require(grid[0] * threads >= static_cast<unsigned>(pictures::threads_of(job)), "the grid does not cover the picture");
  if constexpr (std::is_same_v<Job, pictures::VideoToRgb>) {
    require_device_memory(job.rgb, size_t{3} * pictures::kGroupPixels * pictures::threads_of(job));
  } else {
    require_device_memory(job.result, size_t{job.use == pictures::kDepth ? 4U : 2U} * pictures::threads_of(job));
  }
  for (int thread = 0; thread < pictures::threads_of(job); ++thread) pictures::run_thread(job, thread);
}

}  // namespace

void find_picture_kernel(CUfunc_st& function) {
  if (function.entry == "tenon_video_to_rgb") function.host = run_picture_kernel<pictures::VideoToRgb>;
  if (function.entry == "tenon_map_to_frame") function.host = run_picture_kernel<pictures::MapToFrame>;
}

}  // namespace tenon::stand_in
