// Plays NVML, cuDNN, TensorRT or the CUDA runtime, by the name that a copy of it is given. Its answers are the numbers
// in the file of its own path plus ".answers": for NVML, which of the stand-in driver's GPUs it lists, in order; for
// the others, a version and then that of their CUDA. As NVTX_INJECTION64_PATH, it prints each range.
#include <dlfcn.h>

#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

std::vector<int> answers() {
  Dl_info own = {};
  dladdr(reinterpret_cast<void*>(&answers), &own);
  std::FILE* file = std::fopen((std::string(own.dli_fname) + ".answers").c_str(), "r");
  if (file == nullptr) std::abort();
  std::vector<int> numbers;
  for (int number = 0; std::fscanf(file, "%d", &number) == 1;) numbers.push_back(number);
  std::fclose(file);
  return numbers;
}

int number_of(nvmlDevice_t device) { return static_cast<int>(reinterpret_cast<uintptr_t>(device)) - 1; }

nvtxDomainHandle_t create_domain(const char* name) {
  return reinterpret_cast<nvtxDomainHandle_t>(const_cast<char*>(name));
}
int push_range(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  return std::fprintf(stderr, "range %s\n", range->message.ascii);
}
int pop_range(nvtxDomainHandle_t /*domain*/) { return std::fprintf(stderr, "range ends\n"); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &count);
  *functions[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *functions[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push_range);
  *functions[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop_range);
  return 1;
}

size_t cudnnGetVersion() { return answers().at(0); }
size_t cudnnGetCudartVersion() { return answers().at(1); }
int getInferLibVersion() { return answers().at(0); }

int cudaRuntimeGetVersion(int* version) {
  *version = answers().at(0);
  return 0;
}

nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = answers().size();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = reinterpret_cast<nvmlDevice_t>(uintptr_t{1} + answers().at(index));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t /*device*/, char* name, unsigned length) {
  std::snprintf(name, length, "Listed \x1b[31m GPU");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  std::snprintf(uuid, length, "GPU-a0%02xa2a3-a4a5-a6a7-a8a9-aaabacadaeaf", 0xA0 + number_of(device));
  return NVML_SUCCESS;
}
}
#pragma GCC visibility pop
