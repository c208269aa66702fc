#include "runtime/ranges.h"

#include <nvtx3/nvToolsExt.h>

#include "base/format.h"

namespace tenon {
namespace {

constexpr size_t kLongestName = 400;

/// Null unless a tool listens.
nvtxDomainHandle_t domain() {
  static auto* const handle = nvtxDomainCreateA("Tenon");
  return handle;
}

void push(std::string_view name) {
  const std::string text = printable(name.substr(0, kLongestName));
  const nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                            .size = sizeof attributes,
                                            .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                            .message = {.ascii = text.c_str()}};
  nvtxDomainRangePushEx(domain(), &attributes);
}

}  // namespace

NamedRange::NamedRange(std::string_view name) {
  if (domain() != nullptr) push(name);
}

NamedRange::NamedRange(const StepInfo& layer) {
  if (domain() != nullptr) push(layer.origins.empty() ? layer.name : layer.name + ": " + join(layer.origins, ", "));
}

NamedRange::~NamedRange() {
  if (domain() != nullptr) nvtxDomainRangePop(domain());
}

}  // namespace tenon
