// All that libtenon_trace.so exports. The driver and NVTX call these by name.
#include "trace/tracer.h"

extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  tenon::trace::start_tracing();
  // Even after a failure, which has been reported: the program must run as it would without us.
  return 1;
}

extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(void* get_export_table) {
  return tenon::trace::start_nvtx(get_export_table);
}
