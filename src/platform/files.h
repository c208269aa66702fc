// Looking around a machine. Whatever is missing or unreadable reads as empty.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/environment.h"

namespace tenon::platform {

/// Without the empty ones.
std::vector<std::string> items_in(const std::string& list, char separator);
/// The folders of a variable such as PATH.
std::vector<std::string> folders_in(const char* name);

/// A path of the system's, such as "/etc/ld.so.cache". Tests move these into the folder that TENON_DOCTOR_ROOT names.
std::string system_path(std::string_view path);

bool exists(const std::string& path);
/// Without links, or empty if nothing is there.
std::string real_path(const std::string& path);
std::string folder_of(const std::string& path);
std::string file_name(const std::string& path);
/// Their whole paths, sorted.
std::vector<std::string> entries_in(const std::string& folder, std::string_view prefix = "");
/// Up to 16 MiB of a regular file, which may be one of /proc.
std::string content_of(const std::string& path);

}  // namespace tenon::platform
