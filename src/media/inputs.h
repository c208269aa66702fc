// What the names that a user gives stand for.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tenon/error.h"

namespace tenon {

enum class InputKind : uint8_t { kImage, kVideo, kCamera };

struct InputFile {
  std::string path;  ///< Or an address, which is never to be shown.
  InputKind kind = InputKind::kImage;
  std::string shown_address;  ///< Without its secrets, and unlike that of any other input.

  /// For results and messages.
  const std::string& name() const { return shown_address.empty() ? path : shown_address; }
};

/// A folder stands for the images and videos in it and below it, and `notice`, which may be empty, hears of the other
/// files. A list file (.txt, .lst or .list) stands for its lines, which are relative to its own folder or else to the
/// present one. Any other file is a video if its extension says so, and otherwise an image. A mistyped address, and a
/// folder or list that cannot be read or holds nothing, go to `failure`.
std::vector<InputFile> list_inputs(std::span<const std::string> names, const std::function<void(const Error&)>& failure,
                                   const std::function<void(std::string_view)>& notice = {});

// By the name alone.
InputKind kind_of_input(std::string_view name);
bool is_http(std::string_view name);
/// Whether it is in a format that `decode_image` takes.
bool names_readable_image(std::string_view name);

}  // namespace tenon
