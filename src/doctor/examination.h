#pragma once

#include <map>

#include "doctor/rates.h"
#include "doctor/self_test.h"
#include "doctor/verdicts.h"

namespace tenon::doctor {

/// A small model, built without the cache and run as any other is.
struct KernelTest {
  std::optional<int> device;  ///< None if there was no GPU to run it on.
  std::string arch;
  bool compiled = false;
  bool passed = false;  ///< It ran and gave the right result.
};

struct Examination {
  Hardware hardware;
  std::vector<Software> software;
  std::string nvrtc;  ///< The one that Tenon takes, or empty.
  std::vector<KernelTest> kernel_tests;
  std::map<int, Rates> measured;  ///< By CUDA's index.
  std::vector<SelfTest> self_tests;
  std::vector<Finding> findings;  ///< The gravest first.

  bool has_errors() const;
};

/// What to do beyond looking, on each GPU that passes its test kernel.
struct Extras {
  bool measure = false;
  bool self_test = false;
};

/// Reports whatever is wrong as a finding. Call it before any thread starts.
Examination examine(Extras extras);

}  // namespace tenon::doctor
