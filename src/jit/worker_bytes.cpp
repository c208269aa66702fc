#include "base/carried_file.h"
#include "jit/nvrtc_pool.h"

TENON_CARRY_FILE(nvrtc_worker, TENON_NVRTC_WORKER)

std::string_view tenon::nvrtc_worker_program() { return bytes_of_nvrtc_worker(); }
