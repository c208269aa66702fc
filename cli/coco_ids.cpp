#include "coco_ids.h"

#include <filesystem>
#include <map>

#include "base/format.h"
#include "io/text.h"
#include "json.h"

namespace tenon::cli {
namespace {

std::string coco_stem(const std::string& source) { return std::filesystem::path(source).stem(); }

/// No stem has a slash, and `printable` keeps names apart that JSON would spoil alike.
std::string coco_path(const std::string& source) {
  return (source.find('/') == std::string::npos ? "./" : "") + printable(source);
}

std::string still_id(const std::string& stem) {
  const std::optional<int64_t> number = parse_integer(stem);
  return (number ? Json(*number) : Json(stem)).text();
}

}  // namespace

CocoIds::CocoIds(std::span<const InputFile> inputs) {
  std::map<std::string, std::set<std::string>> stills, videos;  // The sources, by their id or its start.
  for (const InputFile& input : inputs) {
    const std::string stem = coco_stem(input.name());
    (input.kind == InputKind::kImage ? stills[still_id(stem)] : videos[Json(stem).text()]).insert(input.name());
  }
  for (const auto& [id, sources] : videos)
    if (sources.size() > 1) by_path_.insert(sources.begin(), sources.end());
  for (const auto& [id, sources] : stills) {
    // "clip-12.jpg" beside "clip.mp4".
    const bool is_like_a_frame = videos.contains(id.substr(0, id.rfind('-')) + '"');
    if (sources.size() > 1 || is_like_a_frame) by_path_.insert(sources.begin(), sources.end());
  }
}

std::string CocoIds::id_of(const Frame& frame) const {
  const bool by_path = by_path_.contains(frame.source);
  const std::string name = by_path ? coco_path(frame.source) : coco_stem(frame.source);
  return frame.index ? Json(format("{}-{}", name, *frame.index)).text() : still_id(name);
}

}  // namespace tenon::cli
