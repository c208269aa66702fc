#include "quantize/plot.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/text.h"

namespace tenon {
namespace {

constexpr int kRowHeight = 16, kTop = 92, kMargin = 16, kBarsWidth = 480, kValueWidth = 64;
constexpr int kCharacterWidth = 7;
constexpr size_t kLongestName = 56;
constexpr std::string_view kQuantizedColor = "#2a78b5", kFloatColor = "#d9731a";

std::string xml_text(std::string_view text) {
  std::string safe = printable(text);
  // Valid UTF-8, but not allowed in XML.
  for (const std::string_view banned : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"})
    for (size_t at = 0; (at = safe.find(banned, at)) != std::string::npos;) safe.replace(at, banned.size(), "?");
  std::string escaped;
  for (const char c : safe) escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  return escaped;
}

/// The end of a name tells layers apart.
std::string shortened(const std::string& name) {
  if (name.size() <= kLongestName) return name;
  const std::vector<size_t> cuts = character_boundaries(name);
  return "..." + name.substr(*std::ranges::lower_bound(cuts, name.size() - kLongestName + 3));
}

std::string text_at(double x, double y, std::string_view text, std::string_view attributes = "") {
  return format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes, xml_text(text));
}

struct Axis {
  double left;
  double first_decade;
  double last_decade;

  double at(double error) const {
    return left + kBarsWidth * std::clamp((std::log10(error) - first_decade) / (last_decade - first_decade), 0.0, 1.0);
  }
};

Axis axis_for(const std::vector<QuantizedLayer>& layers, double budget, double left) {
  constexpr double kMostDecades = 6;
  double least = budget > 0 ? budget : 1, greatest = least;
  for (const QuantizedLayer& layer : layers) {
    const double error = layer.error.value_or(0);
    if (error > 0 && std::isfinite(error)) least = std::min(least, error), greatest = std::max(greatest, error);
  }
  const double last = std::floor(std::log10(greatest)) + 1;
  return {left, std::max(std::ceil(std::log10(least)) - 1, last - kMostDecades), last};
}

std::string row_of(const QuantizedLayer& layer, const Axis& axis, int top) {
  const int baseline = top + kRowHeight - 4;
  const std::string name =
      text_at(axis.left - 8, baseline, shortened(layer.name), R"(text-anchor="end" font-family="monospace")");
  if (!layer.error) return name + text_at(axis.left + 6, baseline, layer.float_reason, R"(fill="#777")");
  const double end = axis.at(*layer.error);
  return name +
         format("<rect x=\"{:.1f}\" y=\"{}\" width=\"{:.1f}\" height=\"{}\" fill=\"{}\"><title>{}</title></rect>\n",
                axis.left, top + 2, end - axis.left, kRowHeight - 4,
                layer.float_reason.empty() ? kQuantizedColor : kFloatColor, xml_text(layer.name)) +
         text_at(end + 4, baseline, format("{:.2g}", *layer.error));
}

}  // namespace

std::string plot_sensitivity(const QuantizedModel& result, const QuantizeOptions& options) {
  size_t longest = 16;
  for (const QuantizedLayer& layer : result.layers)
    longest = std::max(longest, printable(shortened(layer.name)).size());
  const int left = kMargin + kCharacterWidth * static_cast<int>(longest) + 8;
  const int bottom = kTop + kRowHeight * static_cast<int>(result.layers.size());
  const Axis axis = axis_for(result.layers, result.max_error, left);

  std::string svg = format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} {1}\" "
      "font-family=\"sans-serif\" font-size=\"11\" fill=\"#222\">\n<rect width=\"{0}\" height=\"{1}\" "
      "fill=\"white\"/>\n",
      left + kBarsWidth + kValueWidth, bottom + kMargin);
  svg += text_at(kMargin, 24, format("The outputs' error with one layer at a time in {}", name_of(options.precision)),
                 R"(font-size="14" font-weight="bold")");
  svg += text_at(kMargin, 42,
                 format("Together, {} of the {} layers give {:.2g}. The dashed line is the budget, {:g}.",
                        result.quantized_layers(), result.layers.size(), result.error.value_or(0), result.max_error));
  int key = kMargin;
  for (const auto& [color, meaning] :
       {std::pair(kQuantizedColor, "quantised"), std::pair(kFloatColor, "left in float")}) {
    svg += format("<rect x=\"{}\" y=\"51\" width=\"10\" height=\"10\" fill=\"{}\"/>\n", key, color) +
           text_at(key + 14, 60, meaning);
    key += 96;
  }
  const auto line_at = [&](double error, std::string_view stroke) {
    return format("<line x1=\"{0:.1f}\" x2=\"{0:.1f}\" y1=\"{1}\" y2=\"{2}\" {3}/>\n", axis.at(error), kTop - 4, bottom,
                  stroke);
  };
  for (int decade = static_cast<int>(axis.first_decade); decade <= axis.last_decade; ++decade) {
    const double error = std::pow(10.0, decade);
    svg += line_at(error, R"(stroke="#ddd")") +
           text_at(axis.at(error), kTop - 8, format("{:g}", error), R"(text-anchor="middle")");
  }
  svg += line_at(result.max_error, R"(stroke="#222" stroke-dasharray="4 3")");
  int top = kTop;
  for (const QuantizedLayer& layer : result.layers) svg += row_of(layer, axis, std::exchange(top, top + kRowHeight));
  return svg + "</svg>\n";
}

}  // namespace tenon
