// What the two files of this folder share.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <string>

namespace tenon::os {

/// From UTF-8, with Windows' own separators.
std::wstring wide_path(const std::string& path);
/// The errno that comes nearest to GetLastError.
int last_errno();

}  // namespace tenon::os
