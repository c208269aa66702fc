// The structured sections of an engine file, to and from the FlatBuffers of schema.fbs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/plan.h"

namespace tenon {

struct Manifest {
  std::string written_by;
  std::map<std::string, std::string> settings;
  std::vector<std::string> external_data;  ///< The location of each external data section, by its index.
};

Bytes encode(const Manifest& manifest);
/// All but its constants.
Bytes encode(const Plan& plan);

// These take bytes aligned to 8, and throw a clause that says what is malformed.
Manifest decode_manifest(const Bytes& bytes);
/// The kernels' images point into `bytes`. The result has yet to pass `validate`.
Plan decode_plan(const Bytes& bytes);

}  // namespace tenon
