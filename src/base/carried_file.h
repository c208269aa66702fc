#pragma once

#include <string_view>

/// Puts the bytes of the file at `path` into this object file, and defines `bytes_of_NAME()`, which gives them. They
/// have a section of their own, so that a program which never calls that leaves them out.
#define TENON_CARRY_FILE(name, path)                                                  \
  asm(".pushsection .rodata.tenon_" #name                                             \
      ", \"a\"\n"                                                                     \
      "tenon_" #name                                                                  \
      "_start:\n"                                                                     \
      ".incbin \"" path                                                               \
      "\"\n"                                                                          \
      "tenon_" #name                                                                  \
      "_end:\n"                                                                       \
      ".popsection");                                                                 \
  extern "C" __attribute__((visibility("hidden"))) const char tenon_##name##_start[]; \
  extern "C" __attribute__((visibility("hidden"))) const char tenon_##name##_end[];   \
  static std::string_view bytes_of_##name() { return {&tenon_##name##_start[0], &tenon_##name##_end[0]}; }
