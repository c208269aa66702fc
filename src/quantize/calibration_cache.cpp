#include "quantize/calibration_cache.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

constexpr std::string_view kHeaderStart = "TRT-";
/// TensorRT 10.3, the release that the header claims.
constexpr std::string_view kVersion = "100300";

std::optional<float> parse_scale(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  uint32_t bits = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bits, 16);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return std::bit_cast<float>(bits);
}

}  // namespace

CalibrationCache parse_calibration_cache(std::string_view text, const std::string& name) {
  CalibrationCache cache{.name = name};
  bool has_header = false;
  for (size_t number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trim(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
    if (line.empty()) continue;
    if (!std::exchange(has_header, true)) {
      if (!line.starts_with(kHeaderStart)) {
        fail(ErrorCode::kInvalidFile,
             "{} is not a TensorRT calibration cache: it starts with {}, not with a line such as "
             "'TRT-8601-EntropyCalibration2'.",
             quote(name), quote(line));
      }
      cache.algorithm = line.substr(line.rfind('-') + 1);
      continue;
    }
    const auto refuse = [&](std::string_view cause) {
      fail(ErrorCode::kInvalidFile, "line {} of the calibration cache {}, {}, {}. Calibrate again.", number,
           quote(name), quote(line), cause);
    };
    const size_t colon = line.rfind(':');
    const std::optional<float> scale = colon == line.npos ? std::nullopt : parse_scale(trim(line.substr(colon + 1)));
    if (!scale) refuse("is not a tensor's name, a colon and eight hexadecimal digits");
    if (!std::isfinite(*scale * 127) || *scale < 0) refuse("gives a scale that is negative or not finite");
    // A line that has lost its last digits reads as a minute number.
    if (*scale != 0 && *scale < 0x1p-95F) refuse("gives a scale too small to be real: the line may be cut short");
    const auto [entry, is_new] = cache.scales.emplace(trim(line.substr(0, colon)), *scale);
    if (!is_new && entry->second != *scale) refuse("gives a second scale for its tensor");
  }
  if (cache.scales.empty())
    fail(ErrorCode::kInvalidFile, "the calibration cache {} holds no scales. Calibrate again.", quote(name));
  return cache;
}

CalibrationCache read_calibration_cache(const std::string& path) {
  return parse_calibration_cache(read_text_file(path, "calibration cache"), path);
}

std::string format_calibration_cache(const CalibrationCache& cache) {
  std::string text = format("{}{}-{}\n", kHeaderStart, kVersion, cache.algorithm);
  for (const auto& [name, scale] : cache.scales) {
    if (name.find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos || trim(name) != name) continue;
    text += format("{}: {:08x}\n", name, std::bit_cast<uint32_t>(scale));
  }
  return text;
}

}  // namespace tenon
