// The forms of trtexec's values. The parsers throw kInvalidArgument, without the flag's name.
#pragma once

#include "trtexec/options.h"

namespace tenon::trtexec {

/// "a:1,'b:c':2". A pair is split at its last colon, unless its name is in single quotes.
Named<std::string> parse_pairs(std::string_view text);
ShapeList parse_shapes(std::string_view text);
/// "layer:fp16,other:fp32+fp16". Of several types, the most precise stands for the layer.
Named<std::string> parse_layer_types(std::string_view text);
/// "fp16:chw,fp32:chw". Also throws kUnsupported for a layout other than chw.
std::vector<IoFormat> parse_io_formats(std::string_view text);

int parse_count(std::string_view text, int least, int most);
double parse_amount(std::string_view text, double least, double most);
std::string parse_choice(std::string_view text, std::initializer_list<std::string_view> choices);

/// Whether `name` is `pattern`, in which the first '*' stands for any text.
bool matches(std::string_view pattern, std::string_view name);

/// The value for `name`: the last that names it exactly, or else the last that matches. Null if there is none.
template <class Value>
const Value* find_value(const Named<Value>& list, std::string_view name) {
  const Value *exact = nullptr, *matching = nullptr;
  for (const auto& [pattern, value] : list)
    if (matches(pattern, name)) (pattern == name ? exact : matching) = &value;
  return exact ? exact : matching;
}

/// Throws, listing the `inputs`, if `pattern` matches none.
void require_input(std::string_view flag, const std::string& pattern, const std::vector<std::string>& inputs);

}  // namespace tenon::trtexec
