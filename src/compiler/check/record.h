// What an engine says of the check of its precision.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace tenon {

/// The topic of an engine's settings that holds it.
constexpr std::string_view kCheckTopic = "check";

struct CheckRecord {
  std::string why_not;  ///< A clause. If it is not empty there was no check, and the rest means nothing.
  std::string gpu;      ///< The name of the one that ran the probes. Empty if the CPU stood in.
  std::string arch;     ///< Of the plan whose kernels ran them.
  bool is_seeded = true;
  double error = 0;
  double tolerance = 0;
  bool is_owed = false;  ///< With `why_not`: the network rounds, and a check was tried in vain.

  bool passed() const { return why_not.empty() && error <= tolerance; }
};

/// JSON.
std::string save_check_record(const CheckRecord& record);
/// Throws kInvalidFile.
CheckRecord read_check_record(std::string_view text);
/// Of an engine with these settings, which may be older than the check.
CheckRecord check_record_in(const std::map<std::string, std::string>& settings);

/// For people, as it bears on the plan for `arch`.
std::string describe_check(const CheckRecord& record, const std::string& arch);
/// Such as "0.0031" or "unbounded".
std::string error_text(double error);

}  // namespace tenon
