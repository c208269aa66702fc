#include "base/carried_file.h"
#include "media/font.h"

TENON_CARRY_FILE(font, TENON_FONT)

std::string_view tenon::carried_font() { return bytes_of_font(); }
