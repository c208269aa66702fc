// A small font for labels: printable ASCII, five dots wide.
#pragma once

namespace tenon {

/// A character's cell, with the gap to the next and the room below the line.
constexpr int kGlyphWidth = 6;
constexpr int kGlyphHeight = 9;

constexpr bool has_glyph(char c) { return c >= ' ' && c <= '~'; }
/// For a character that has a glyph, and a place in its cell.
bool is_inked(char c, int x, int y);

}  // namespace tenon
