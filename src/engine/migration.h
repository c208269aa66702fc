// What format 1 only implied, stated as later files state it. No other code needs to know a file's age.
#pragma once

#include "engine/codec.h"

namespace tenon {

/// With `primitive`, `method` and `two_four`, which it lacks.
StepInfo migrated(StepInfo info);
/// With kOwnRunnerTopic, if it needs that and lacks it.
Manifest migrated(Manifest manifest);

}  // namespace tenon
