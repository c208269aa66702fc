#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tenon {

/// The classes' names, in order, from any of: one name a line; a list, or a table by class number, in JSON or Python's
/// notation; Ultralytics' data.yaml ("names"); a Hugging Face config.json ("id2label"); a timm config.json
/// ("label_names"). `what` names the text in messages. Throws kInvalidFile.
std::vector<std::string> parse_labels(std::string_view text, std::string_view what);
std::vector<std::string> read_labels(const std::string& path);

}  // namespace tenon
