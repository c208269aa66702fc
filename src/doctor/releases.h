// Which releases of CUDA go with which drivers and GPUs. A release is a number as CUDA counts: 12080 for 12.8.
#pragma once

#include <string>
#include <string_view>

namespace tenon::doctor {

/// The compute capability that Tenon needs.
constexpr int kOldestGpu = 75;

/// The dotted numbers that start `text`, such as "9.1.0" of "9.1.0-1+cuda12.4". May be empty.
std::string leading_version(std::string_view text);
/// 12080 for "12.8.93", and zero for what is no version.
int cuda_number(std::string_view version);
constexpr int major_of(int cuda) { return cuda / 1000; }

/// The driver that was released with `cuda`, such as "570.26". Empty for a release that is not known.
std::string matched_driver(int cuda);
/// The oldest that runs its machine code.
std::string oldest_driver(int cuda);

/// The oldest compute capability that `cuda` compiles for.
int oldest_capability(int cuda);
/// The first release that compiles for a capability. Zero for one that is very old or not known.
int first_cuda_for(int capability);
/// "8.6" for 86.
std::string capability_text(int capability);
/// The version that follows the first `label` in `text`, after any spaces, quotes and colons.
std::string version_after(std::string_view text, std::string_view label);

}  // namespace tenon::doctor
