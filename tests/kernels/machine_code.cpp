#include "kernels/machine_code.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <ranges>
#include <regex>
#include <sstream>

#include "base/error.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

struct Instruction {
  std::string text;
  int first_written = 0, written = 0;  ///< Registers.
  std::vector<size_t> before, after;
};

/// nvdisasm can say this itself, but not of the cubins of CUDA 12.
int registers_written_by(const std::string& opcode) {
  static const std::regex kWgmma(R"(GMMA.*\.64x(\d+))"), kNone("^(BAR|RET|WARPSYNC|FCHK|NANOSLEEP)"),
      kFour(R"(\.128|^LDSM.*\.4$|^[HI]MMA)"), kTwo(R"(\.64|\.WIDE|^CS2R$|^LDSM.*\.2$)");
  if (std::smatch shape; std::regex_search(opcode, shape, kWgmma)) return std::stoi(shape[1]) / 2;
  if (std::regex_search(opcode, kNone)) return 0;
  return std::regex_search(opcode, kFour) ? 4 : std::regex_search(opcode, kTwo) ? 2 : 1;
}

Instruction instruction_of(const std::string& text) {
  static const std::regex kResult(R"(^(?:@\S+ )?(\S+) (?:P[0-6T], )?R(\d+))");
  std::smatch result;
  if (!std::regex_search(text, result, kResult)) return {text};
  return {text, std::stoi(result[2]), registers_written_by(result[1])};
}

/// A line is such as "/*0080*/ @P0 BRA `(.L_x_1) ;", or a label.
std::vector<Instruction> instructions_of(const std::string& listing) {
  std::vector<Instruction> code;
  std::map<std::string, size_t> labels;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(".L_")) labels[line.substr(0, line.find(':'))] = code.size();
    if (const size_t address = line.find("*/"); address != std::string::npos)
      code.push_back(instruction_of(line.substr(line.find_first_not_of(' ', address + 2))));
  }
  const auto link = [&](size_t from, size_t to) {
    if (to < code.size()) code[from].after.push_back(to), code[to].before.push_back(from);
  };
  for (size_t i = 0; i < code.size(); ++i) {
    const std::string& text = code[i].text;
    if (const size_t label = text.find(".L_"); label != std::string::npos && text.find("BRA") != std::string::npos)
      link(i, labels.at(text.substr(label, text.find(')', label) - label)));
    if (!text.starts_with("BRA `") && !text.starts_with("EXIT") && !text.starts_with("RET")) link(i, i + 1);
  }
  return code;
}

/// The instructions that `steps` lead to from `start`. A way ends at the first for which `ends` holds.
std::vector<bool> reached(const std::vector<Instruction>& code, std::vector<size_t> start,
                          std::vector<size_t> Instruction::* steps, const std::function<bool(size_t)>& ends) {
  std::vector<bool> seen(code.size());
  while (!start.empty()) {
    const size_t at = start.back();
    start.pop_back();
    if (!seen[at] && !ends(at)) start.insert(start.end(), (code[at].*steps).begin(), (code[at].*steps).end());
    seen[at] = true;
  }
  return seen;
}

/// Whether it can read in register `index` what was written by an instruction that only ever runs after it.
bool is_carried(const std::vector<Instruction>& code, size_t reader, int index) {
  const auto writes = [&](size_t i) {
    return index >= code[i].first_written && index < code[i].first_written + code[i].written;
  };
  const std::vector<bool> can_run_first =
      reached(code, {0}, &Instruction::after, [&](size_t i) { return i == reader; });
  const std::vector<bool> leads_here = reached(code, code[reader].before, &Instruction::before, writes);
  for (size_t i = 0; i < code.size(); ++i)
    if (leads_here[i] && writes(i) && !can_run_first[i]) return true;
  return false;
}

}  // namespace

std::string disassemble(std::span<const std::byte> cubin) {
  const TemporaryFolder folder;
  std::ofstream(folder / "cubin", std::ios::binary)
      .write(reinterpret_cast<const char*>(cubin.data()), std::ssize(cubin));
  const std::string command = format("'{0}/cu13/bin/nvdisasm' --print-code '{1}/cubin' >'{1}/listing' 2>&1",
                                     TENON_NVIDIA_WHEELS, folder.path());
  const int status = std::system(command.c_str());
  std::string listing = (std::stringstream() << std::ifstream(folder / "listing").rdbuf()).str();
  if (status != 0) fail(ErrorCode::kInternal, "failed: {}\n{}", command, listing);
  return listing;
}

HeldOperands held_operands_of(const std::string& listing) {
  static const std::regex kHeld(R"(GMMA\S* R\d+, R(\d+))");
  const std::vector<Instruction> code = instructions_of(listing);
  HeldOperands held;
  for (size_t i = 0; i < code.size(); ++i) {
    std::smatch operand;
    if (code[i].written < 4 || !std::regex_search(code[i].text, operand, kHeld)) continue;
    ++held.count;
    const int first = std::stoi(operand[1]);
    if (std::ranges::any_of(std::views::iota(first, first + 4), [&](int index) { return is_carried(code, i, index); }))
      held.carried.push_back(code[i].text);
  }
  return held;
}

}  // namespace tenon::testing
