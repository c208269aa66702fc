#include "trtexec/values.h"

#include <algorithm>

#include "base/error.h"
#include "io/text.h"

namespace tenon::trtexec {

Named<std::string> parse_pairs(std::string_view text) {
  Named<std::string> pairs;
  for (text = trim(text); !text.empty(); text = trim(text)) {
    const size_t closing = text.starts_with('\'') ? text.find("':", 1) : std::string_view::npos;
    const bool is_quoted = closing != std::string_view::npos;
    const std::string_view pair = text.substr(0, text.find(',', is_quoted ? closing : 0));
    const size_t colon = is_quoted ? closing + 1 : pair.rfind(':');
    if (colon == 0 || colon == std::string_view::npos)
      fail(ErrorCode::kInvalidArgument, "{} is not of the form name:value", quote(pair));
    pairs.emplace_back(is_quoted ? pair.substr(1, closing - 1) : trim(pair.substr(0, colon)),
                       trim(pair.substr(colon + 1)));
    text.remove_prefix(std::min(pair.size() + 1, text.size()));
  }
  return pairs;
}

ShapeList parse_shapes(std::string_view text) {
  ShapeList shapes;
  for (const auto& [name, sizes] : parse_pairs(text)) {
    std::vector<int64_t>& shape = shapes.emplace_back(name, std::vector<int64_t>()).second;
    if (sizes.empty() || sizes == "scalar") continue;
    for (const std::string_view part : split(sizes, "xX")) {
      const std::optional<int64_t> size = parse_integer(part);
      if (!size || *size < 0) fail(ErrorCode::kInvalidArgument, "{} is not a shape such as 1x3x224x224", quote(sizes));
      shape.push_back(*size);
    }
  }
  return shapes;
}

Named<std::string> parse_layer_types(std::string_view text) {
  const std::initializer_list<std::string_view> falling = {"fp32", "fp16", "bf16", "fp8", "int8", "int64", "int32"};
  Named<std::string> layers = parse_pairs(text);
  for (auto& [name, types] : layers) {
    const auto* best = falling.end();
    for (const std::string_view type : split(types, "+"))
      best = std::min(best, std::ranges::find(falling, parse_choice(type, falling)));
    types = *best;
  }
  return layers;
}

std::vector<IoFormat> parse_io_formats(std::string_view text) {
  std::vector<IoFormat> formats;
  for (const std::string_view entry : split(text, ",")) {
    IoFormat& io = formats.emplace_back();
    const size_t colon = entry.find(':');
    if (colon != std::string_view::npos)
      io.type =
          parse_choice(entry.substr(0, colon), {"fp32", "fp16", "bf16", "int32", "int64", "int8", "uint8", "bool"});
    const std::vector<std::string_view> layouts = split(entry.substr(colon + 1), "+");
    for (const std::string_view layout : layouts) {
      parse_choice(layout, {"chw", "chw2", "chw4", "chw16", "chw32", "hwc", "hwc8", "hwc16", "dhwc", "dhwc8", "cdhw32",
                            "dla_linear", "dla_hwc4"});
    }
    if (std::ranges::count(layouts, "chw") == 0) {
      fail(ErrorCode::kUnsupported,
           "Tenon's inputs and outputs are dense in the model's order of axes, so {} cannot be had. Use chw; for "
           "channels last, export the model with such an input",
           quote(entry));
    }
  }
  return formats;
}

int parse_count(std::string_view text, int least, int most) {
  const std::optional<int64_t> count = parse_integer(text);
  if (!count || *count < least || *count > most)
    fail(ErrorCode::kInvalidArgument, "{} is not a whole number from {} to {}", quote(text), least, most);
  return static_cast<int>(*count);
}

double parse_amount(std::string_view text, double least, double most) {
  const std::optional<double> amount = parse_number(text);
  if (!amount || *amount < least || *amount > most)
    fail(ErrorCode::kInvalidArgument, "{} is not a number from {} to {}", quote(text), least, most);
  return *amount;
}

std::string parse_choice(std::string_view text, std::initializer_list<std::string_view> choices) {
  if (std::ranges::count(choices, text) == 0)
    fail(ErrorCode::kInvalidArgument, "{} is not one of {}", quote(text), join(choices, ", "));
  return std::string(text);
}

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

void require_input(std::string_view flag, const std::string& pattern, const std::vector<std::string>& inputs) {
  if (std::ranges::any_of(inputs, [&](const std::string& name) { return matches(pattern, name); })) return;
  fail(ErrorCode::kInvalidArgument, "--{} names {}, but the inputs are {}", flag, quote(pattern),
       join(inputs, ", ", quote));
}

}  // namespace tenon::trtexec
