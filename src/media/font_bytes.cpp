#include "media/font.h"

asm(".pushsection .rodata.tenon_font, \"a\"\n"
    "tenon_font_start:\n"
    ".incbin \"" TENON_FONT
    "\"\n"
    "tenon_font_end:\n"
    ".popsection");

extern "C" __attribute__((visibility("hidden"))) const char tenon_font_start[];
extern "C" __attribute__((visibility("hidden"))) const char tenon_font_end[];

std::string_view tenon::carried_font() { return {&tenon_font_start[0], &tenon_font_end[0]}; }
