#include "jit/nvrtc_pool.h"

asm(".pushsection .rodata.tenon_nvrtc_worker, \"a\"\n"
    "tenon_nvrtc_worker_start:\n"
    ".incbin \"" TENON_NVRTC_WORKER
    "\"\n"
    "tenon_nvrtc_worker_end:\n"
    ".popsection");

extern "C" __attribute__((visibility("hidden"))) const char tenon_nvrtc_worker_start[];
extern "C" __attribute__((visibility("hidden"))) const char tenon_nvrtc_worker_end[];

std::string_view tenon::nvrtc_worker_program() { return {&tenon_nvrtc_worker_start[0], &tenon_nvrtc_worker_end[0]}; }
