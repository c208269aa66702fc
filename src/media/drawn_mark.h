// The mark by which Tenon knows a picture or a video of its own, which it may replace. The mark ends the file, since
// editors carry comments and tags over to what they save, and never that place.
#pragma once

#include <string>
#include <string_view>

namespace tenon {

/// A comment and the end mark, to take the place of a JPEG's end mark.
std::string_view drawn_jpeg_ending();
/// Likewise, for a PNG's last chunk.
std::string_view drawn_png_ending();
/// Appends a box that players pass over. Throws kIo.
void mark_mp4_as_drawn(const std::string& path);

/// False for a link, wherever it leads.
bool is_drawn_by_tenon(const std::string& path);

}  // namespace tenon
