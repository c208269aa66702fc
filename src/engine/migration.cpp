#include "engine/migration.h"

#include "engine/engine_file.h"

namespace tenon {

// The words here are those that format 1 holds, whatever the compiler writes now.

StepInfo migrated(StepInfo info) {
  info.primitive = info.name.substr(0, info.name.find(' '));
  info.method = info.variant.substr(0, info.variant.find(' '));
  info.two_four = info.method == "sparse";
  return info;
}

Manifest migrated(Manifest manifest) {
  if (manifest.settings.contains("bevfusion")) {
    manifest.settings.emplace(kOwnRunnerTopic,
                              "a whole BEVFusion network. Run it with `tenon bevfusion`, or with the class BevFusion.");
  }
  return manifest;
}

}  // namespace tenon
