#pragma once

#include <string>
#include <string_view>

namespace tenon {

/// The characters of a UTF-8 text as they are drawn from left to right: Hebrew and Arabic are turned round, and Arabic
/// letters take the forms in which they join. Scripts that need a font's own rules, such as Devanagari, stay as typed.
std::u32string as_drawn(std::string_view text);

}  // namespace tenon
