#pragma once

#include "base/signature.h"
#include "tenon/runtime.h"

namespace tenon {

std::vector<PortInfo> describe_ports(std::span<const Port> ports);

}  // namespace tenon
