#include "media/shaping.h"

#include <utf8.h>

#include <algorithm>
#include <vector>

namespace tenon {
namespace {

/// Unicode lists a letter's forms in turn: alone, last, and for one that also joins the next, first and in the middle.
struct ArabicForms {
  char32_t first = 0;
  int count = 0;
};

ArabicForms forms_of(char32_t letter) {
  constexpr char32_t kHamza = 0x621;
  constexpr std::string_view kCounts = "122224242444442222444444440000004444444224";
  if (letter >= kHamza && letter < kHamza + kCounts.size()) {
    ArabicForms forms = {0xFE80, kCounts[letter - kHamza] - '0'};
    for (const char count : kCounts.substr(0, letter - kHamza)) forms.first += count - '0';
    return forms;
  }
  constexpr std::pair<char32_t, ArabicForms> kPersian[] = {{0x67E, {0xFB56, 4}}, {0x686, {0xFB7A, 4}},
                                                           {0x698, {0xFB8A, 2}}, {0x6A9, {0xFB8E, 4}},
                                                           {0x6AF, {0xFB92, 4}}, {0x6CC, {0xFBFC, 4}}};
  for (const auto& [plain, forms] : kPersian)
    if (plain == letter) return forms;
  return {};
}

std::u32string joined(const std::u32string& text) {
  constexpr char32_t kLam = 0x644, kFirstLamAlef = 0xFEF5;
  constexpr std::u32string_view kAlefs = U"\u0622\u0623\u0625\u0627";
  const auto is_vowel_sign = [](char32_t c) { return c >= 0x64B && c <= 0x65F; };
  std::u32string drawn;
  bool is_held = false;  // By the letter before.
  for (auto at = text.begin(); at != text.end(); ++at) {
    if (is_vowel_sign(*at)) {
      drawn += *at;
      continue;
    }
    const auto next = std::find_if_not(at + 1, text.end(), is_vowel_sign);
    const char32_t following = next != text.end() ? *next : 0;
    ArabicForms forms = forms_of(*at);
    if (const size_t alef = kAlefs.find(following); *at == kLam && alef != std::u32string_view::npos) {
      forms = {static_cast<char32_t>(kFirstLamAlef + 2 * alef), 2};
      at = next;
    }
    const bool holds = forms.count == 4 && forms_of(following).count >= 2;
    drawn += forms.count < 2 ? *at : forms.first + (is_held ? 1 : 0) + (holds ? 2 : 0);
    is_held = holds;
  }
  return drawn;
}

bool is_numeral(char32_t c) {
  return (c >= '0' && c <= '9') || (c >= 0x660 && c <= 0x669) || (c >= 0x6F0 && c <= 0x6F9);
}
bool runs_leftwards(char32_t c) {
  return !is_numeral(c) && ((c >= 0x590 && c <= 0x6FF) || (c >= 0xFB1D && c <= 0xFDFF) || (c >= 0xFE70 && c <= 0xFEFC));
}
bool runs_rightwards(char32_t c) { return c >= 'A' && c != '_' && !is_numeral(c) && !runs_leftwards(c); }

}  // namespace

std::u32string as_drawn(std::string_view text) {
  std::string valid;
  // The space makes a cut character at the end one more invalid one, where the library would throw.
  const std::string padded = std::string(text) + ' ';
  utf8::replace_invalid(padded.begin(), padded.end(), std::back_inserter(valid));
  std::u32string drawn;
  utf8::utf8to32(valid.begin(), valid.end() - 1, std::back_inserter(drawn));
  drawn = joined(drawn);
  for (auto start = drawn.begin(); (start = std::find_if(start, drawn.end(), runs_leftwards)) != drawn.end();) {
    auto end = std::find_if(start, drawn.end(), runs_rightwards);
    while (!runs_leftwards(end[-1])) --end;
    std::reverse(start, end);
    // Numbers among the words still run rightwards.
    while ((start = std::find_if(start, end, is_numeral)) != end) {
      const auto number_end = std::find_if_not(start, end, is_numeral);
      std::reverse(start, number_end);
      start = number_end;
    }
  }
  return drawn;
}

}  // namespace tenon
