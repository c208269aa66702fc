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
  std::string path;  ///< Or a camera's address.
  InputKind kind = InputKind::kImage;
};

/// A folder stands for the images and videos in it and below it, by name and without hidden ones. A list file (.txt,
/// .lst or .list) stands for its lines, which are relative to its own folder or else to the present one. Any other
/// file is a video if its extension says so, and otherwise an image. A folder or list that cannot be read, or that
/// holds nothing, goes to `failure`.
std::vector<InputFile> list_inputs(std::span<const std::string> names,
                                   const std::function<void(const Error&)>& failure);

/// Whether it is the URL of a stream, such as "rtsp://camera/1".
bool is_address(std::string_view name);
/// By the name alone.
InputKind kind_of_input(std::string_view name);
/// An address without its user name and password, or a path as it is.
std::string without_credentials(std::string_view name);

}  // namespace tenon
