#include "pipeline/detection/truth.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "io/json.h"
#include "io/text.h"
#include "pipeline/detection/settings.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// "a/b/c.jpg", "b/c.jpg", then "c.jpg".
std::vector<std::string> endings_of(const std::string& path) {
  std::vector<std::string> endings;
  for (size_t start = 0; start < path.size();) {
    const size_t slash = std::min(path.find('/', start), path.size());
    if (slash > start && path.substr(start, slash - start) != "..") endings.push_back(path.substr(start));
    start = slash + 1;
  }
  return endings;
}

std::string last_part(const std::string& path) { return path.substr(path.find_last_of("/\\") + 1); }

TrueObject object_on_line(std::string_view line, const Frame& frame, int classes, bool has_keypoints) {
  // Labelling tools round, and let a box overhang a little.
  constexpr double kSlack = 0.5;
  std::vector<double> numbers;
  for (const std::string_view word : split(line, " \t")) {
    if (word.empty()) continue;
    const std::optional<double> number = parse_number(word);
    if (!number) fail(ErrorCode::kInvalidFile, "{} is not a number", quote(word));
    numbers.push_back(*number);
  }
  const size_t count = numbers.size() - 1;
  const bool is_box = count == 4 || (has_keypoints && count > 4);
  if (!is_box && (count < 6 || count % 2 != 0))
    fail(ErrorCode::kInvalidFile, "{} numbers follow the class, where a box has 4 and a polygon pairs", count);
  const int limit = classes > 0 ? classes : kMostClasses;
  if (numbers[0] < 0 || numbers[0] >= limit || numbers[0] != static_cast<int>(numbers[0]))
    fail(ErrorCode::kInvalidFile, "the class is {}, and the model's go from 0 to {}", numbers[0], limit - 1);

  const std::span<const double> shares = std::span(numbers).subspan(1, is_box ? 4 : count);
  if (std::ranges::min(shares) < -kSlack || std::ranges::max(shares) > 1 + kSlack)
    fail(ErrorCode::kInvalidFile, "positions are shares of the image's sides, from 0 to 1, not pixels");
  TrueObject object = {.class_index = static_cast<int>(numbers[0])};
  for (const size_t axis : {0, 1}) {
    double least = shares[axis], greatest = least;
    if (is_box) least -= shares[axis + 2] / 2, greatest += shares[axis + 2] / 2;
    for (size_t i = axis; !is_box && i < count; i += 2)
      least = std::min(least, shares[i]), greatest = std::max(greatest, shares[i]);
    const int side = axis == 0 ? frame.width : frame.height;
    object.box[axis] = least * side, object.box[axis + 2] = greatest * side;
  }
  return object;
}

/// The class of each category's id.
std::map<int64_t, int> match_categories(const json& categories, const json& annotations, std::string_view what,
                                        int classes, std::span<const std::string> labels) {
  std::map<std::string, int> by_name;
  for (int index = 0; index < std::ssize(labels); ++index) by_name.emplace(lower_case(labels[index]), index);
  std::map<int64_t, std::string> names;
  for (const json& category : categories) names[category.at("id").get<int64_t>()] = category.value("name", "");
  std::map<int64_t, int> matched;
  for (const auto& [id, name] : names) {
    if (const auto found = by_name.find(lower_case(trim(name))); found != by_name.end()) matched[id] = found->second;
  }
  const auto unmatched = std::ranges::find_if(
      annotations, [&](const json& one) { return !matched.contains(one.at("category_id").get<int64_t>()); });
  if (unmatched == annotations.end()) return matched;

  // Spellings differ, as with "motorbike", but the names that do match must agree with the order.
  std::map<int64_t, int> in_order;
  for (const auto& [id, name] : names) in_order.emplace(id, in_order.size());
  if ((classes == 0 || std::ssize(names) == classes) && std::ranges::includes(in_order, matched)) return in_order;
  const auto id = unmatched->at("category_id").get<int64_t>();
  fail(ErrorCode::kInvalidFile,
       "{} has objects of the category {} ({}), which is no class of the model. Give --labels with the file's names.",
       what, id, quote(names[id]));
}

/// As `read_text_file`, but a blank file is allowed, and so is a large one in UTF-8.
std::string read_truth_file(const std::string& path) {
  constexpr std::string_view kWhat = "truth file";
  const Bytes bytes = map_file(path, kWhat);
  if (bytes.size() > kMaxTruthBytes) {
    fail(ErrorCode::kUnsupported, "the truth file {} has {}, and the limit is {}. Give one with fewer images.",
         quote(path), format_bytes(static_cast<double>(bytes.size())), format_bytes(kMaxTruthBytes));
  }
  if (bytes.size() > kMaxTextFileBytes) return std::string(bytes.text());
  constexpr std::string_view kBlanksAndMarks(" \t\r\n\0\xEF\xBB\xBF\xFF\xFE", 10);
  return bytes.text().find_first_not_of(kBlanksAndMarks) == std::string_view::npos ? "" : read_text_file(path, kWhat);
}

}  // namespace

std::vector<TrueObject> parse_yolo_truth(std::string_view text, std::string_view what, const Frame& frame, int classes,
                                         bool has_keypoints) {
  std::vector<TrueObject> objects;
  int number = 0;
  for (const std::string_view line : split(text, text.find('\n') == std::string_view::npos ? "\r" : "\n")) {
    ++number;
    if (line.empty() || line.starts_with('#')) continue;
    try {
      objects.push_back(object_on_line(line, frame, classes, has_keypoints));
    } catch (const Error& error) {
      fail(error.code(), "line {} of {}: {}. A line is such as \"3 0.5 0.5 0.2 0.1\".", number, what, error.what());
    }
  }
  return objects;
}

CocoTruth CocoTruth::parse(std::string_view text, std::string_view what, int classes,
                           std::span<const std::string> labels) {
  const json file = parse_json(text, what);
  CocoTruth truth;
  try {
    const json& annotations = file.at("annotations");
    const std::map<int64_t, int> matched = match_categories(file.at("categories"), annotations, what, classes, labels);
    for (const auto& [id, index] : matched) truth.category_ids[index] = id;
    std::map<std::string, Picture*> by_id;
    for (const json& image : file.at("images")) {
      const auto name = image.at("file_name").get<std::string>();
      const auto [picture, is_new] = truth.pictures.emplace(name, Picture{dump_json(image.at("id"))});
      if (!is_new || !by_id.emplace(picture->second.id, &picture->second).second)
        fail(ErrorCode::kInvalidFile, "{} lists the image {}, or its id, twice. Remove one.", what, quote(name));
      if (const auto [at, is_first] = truth.by_last_part_.emplace(last_part(name), name); !is_first) at->second.clear();
    }
    for (const json& annotation : annotations) {
      const auto picture = by_id.find(dump_json(annotation.at("image_id")));
      const auto category = matched.find(annotation.at("category_id").get<int64_t>());
      if (category == matched.end()) {
        fail(ErrorCode::kInvalidFile, "{} has objects of the category {}, which it does not list. Add it.", what,
             dump_json(annotation.at("category_id")));
      }
      // People cut a file down by its images alone.
      if (picture == by_id.end()) continue;
      const auto [x, y, width, height] = annotation.at("bbox").get<std::array<double, 4>>();
      const json crowd = annotation.value("iscrowd", json(0));
      picture->second->objects.push_back(
          {{x, y, x + width, y + height}, category->second, crowd == 1 || crowd == true});
    }
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();
    fail(ErrorCode::kInvalidFile,
         "{} is not a COCO annotation file ({}). It needs \"images\" with id and file_name, \"categories\" with a "
         "numeric id and a name, and \"annotations\" with image_id, category_id and a bbox of four numbers.",
         what, printable(cause.substr(cause.find(' ') + 1)));
  }
  return truth;
}

const CocoTruth::Picture* CocoTruth::find(const std::string& path) const {
  for (const std::string& ending : endings_of(path)) {
    if (const auto found = pictures.find(ending); found != pictures.end()) return &found->second;
  }
  const auto found = by_last_part_.find(last_part(path));
  return found == by_last_part_.end() || found->second.empty() ? nullptr : &pictures.at(found->second);
}

Truth::Truth(std::string path, int classes, std::span<const std::string> labels, DetectionTask task)
    : path_(std::move(path)), classes_(classes), task_(task) {
  std::error_code error;
  if (fs::is_directory(path_, error)) return;
  const std::string text = read_truth_file(path_);
  if (lower_case(path_).ends_with(".txt") || lower_case(path_).ends_with(".yaml")) {
    fail(ErrorCode::kInvalidArgument, "--truth takes a COCO JSON file or the folder of the YOLO label files, not {}",
         quote(path_));
  }
  coco_ = CocoTruth::parse(text, "the truth file " + quote(path_), classes, labels);
}

std::optional<std::vector<TrueObject>> Truth::objects_in(const Frame& frame) const {
  if (frame.index)
    fail(ErrorCode::kInvalidArgument, "--truth needs still images, and {} is a video", quote(frame.source));
  if (coco_) {
    if (const CocoTruth::Picture* picture = coco_->find(frame.source)) return picture->objects;
    fail(ErrorCode::kInvalidArgument, "the truth file {} does not list the image {}. Give only images that it lists.",
         quote(path_), quote(frame.source));
  }
  for (const std::string& ending : endings_of(frame.source)) {
    const std::string file = (fs::path(path_) / ending).replace_extension(".txt");
    if (std::error_code error; fs::exists(file, error))
      return parse_yolo_truth(read_truth_file(file), quote(file), frame, classes_, task_ == DetectionTask::kPose);
  }
  return std::nullopt;
}

}  // namespace tenon
