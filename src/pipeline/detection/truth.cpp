#include "pipeline/detection/truth.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "io/json.h"
#include "io/text.h"
#include "media/folder.h"
#include "pipeline/detection/mean_precision.h"
#include "pipeline/detection/settings.h"
#include "pipeline/truth/class_names.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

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
    fail(ErrorCode::kInvalidFile, "the class is {}, and the classes go from 0 to {}", numbers[0], limit - 1);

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

struct CategoryMatch {
  std::map<int64_t, int> classes;  ///< By the category's id.
  bool is_by_order = false;
};

/// By name; or, if one that is `needed` is no label, by order where that can be right.
CategoryMatch match_categories(const std::map<int64_t, std::string>& names, const std::set<int64_t>& needed,
                               int classes, std::span<const std::string> labels) {
  const ClassNames known(labels);
  std::map<int64_t, int> matched, in_order;
  for (const auto& [id, name] : names) {
    if (const std::optional<int64_t> index = known.find(name)) matched[id] = static_cast<int>(*index);
    in_order.emplace(id, in_order.size());
  }
  if (std::ranges::all_of(needed, [&](int64_t id) { return matched.contains(id); })) return {matched};
  // Spellings differ, as with "motorbike", but the names that do match must agree with the order.
  if ((classes == 0 || std::ssize(names) == classes) && std::ranges::includes(in_order, matched))
    return {in_order, true};
  return {matched};
}

[[noreturn]] void refuse_category(std::string_view what, int64_t id, std::string_view name) {
  fail(ErrorCode::kInvalidFile,
       "{} has objects of the category {} ({}), which is no class of the model. Give --labels with the truth's names.",
       what, id, quote(name));
}

std::string read_truth_file(const std::string& path) { return read_text_or_blank(path, "truth file", kMaxTruthBytes); }

}  // namespace

std::vector<TrueObject> parse_yolo_truth(std::string_view text, std::string_view what, const Frame& frame, int classes,
                                         bool has_keypoints) {
  std::vector<TrueObject> objects;
  int number = 0;
  for (const std::string_view line : lines_of(text)) {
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
    std::map<int64_t, std::string> names;
    for (const json& category : file.at("categories"))
      names[category.at("id").get<int64_t>()] = category.value("name", "");
    std::set<int64_t> needed;
    for (const json& annotation : annotations) needed.insert(annotation.at("category_id").get<int64_t>());
    const CategoryMatch match = match_categories(names, needed, classes, labels);
    const std::map<int64_t, int>& matched = match.classes;
    truth.is_by_order = match.is_by_order;
    for (const auto& [id, name] : names)
      if (needed.contains(id) && !matched.contains(id)) refuse_category(what, id, name);
    // Roboflow lists a group of categories as one more, which may have the name of a real one.
    for (const auto& [id, index] : matched)
      if (needed.contains(id) || !truth.category_ids.contains(index)) truth.category_ids[index] = id;
    std::map<std::string, size_t> by_id;
    for (const json& image : file.at("images")) {
      const auto name = image.at("file_name").get<std::string>();
      const size_t number = truth.pictures.size();
      truth.pictures.push_back({dump_json(image.at("id"))});
      if (truth.names.add(name) != number || !by_id.emplace(truth.pictures.back().id, number).second)
        fail(ErrorCode::kInvalidFile, "{} lists the image {}, or its id, twice. Remove one.", what, quote(name));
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
      truth.pictures[picture->second].objects.push_back(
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
  const std::optional<size_t> name = names.find(path);
  return name ? &pictures[*name] : nullptr;
}

Truth::Truth(std::string path, int classes, std::span<const std::string> labels, DetectionTask task)
    : path_(std::move(path)), classes_(classes), task_(task) {
  std::error_code error;
  if (fs::is_directory(path_, error)) {
    list_label_files(labels);
    return;
  }
  const std::string text = read_truth_file(path_);
  if (lower_case(path_).ends_with(".txt") || lower_case(path_).ends_with(".yaml")) {
    fail(ErrorCode::kInvalidArgument, "--truth takes a COCO JSON file or the folder of the YOLO label files, not {}",
         quote(path_));
  }
  coco_ = CocoTruth::parse(text, "the truth file " + quote(path_), classes, labels);
  is_by_name_ = !coco_->is_by_order;
}

void Truth::list_label_files(std::span<const std::string> labels) {
  const auto is_text = [](std::string_view path) { return lower_case(path).ends_with(".txt"); };
  const FolderListing listing = list_folder(path_, is_text, "label files", [](const Error& error) { throw error; });
  for (const std::string& file : listing.files) {
    fs::path name = fs::path(file).lexically_relative(path_);
    if (name == "classes.txt") {
      const std::string text = read_truth_file(file);
      for (const std::string_view line : lines_of(trim(text))) file_classes_.emplace_back(line);
    } else if (file_names_.add(name.replace_extension().string()) == files_.size()) {
      files_.push_back(file);
    }
  }
  if (labels.empty() || file_classes_ == std::vector<std::string>{""}) file_classes_.clear();
  std::map<int64_t, std::string> names;
  std::set<int64_t> all;
  for (const std::string& name : file_classes_) all.insert(names.emplace(names.size(), name).first->first);
  CategoryMatch match = match_categories(names, all, classes_, labels);
  matched_ = std::move(match.classes);
  is_by_name_ = !names.empty() && !match.is_by_order;
}

std::optional<std::vector<TrueObject>> Truth::objects_in(const Frame& frame) {
  if (frame.index)
    fail(ErrorCode::kInvalidArgument, "--truth needs still images, and {} is a video", quote(frame.source));
  ImageIndex& names = coco_ ? coco_->names : file_names_;
  // An image may have no label file, and must not then take that of its namesake in another folder.
  const std::optional<size_t> name = names.find(frame.source, /*whole=*/!coco_);
  if (name) names.take(*name, frame.source, "the truth " + quote(path_));
  if (coco_) {
    if (name) return coco_->pictures[*name].objects;
    fail(ErrorCode::kInvalidArgument, "the truth file {} does not list the image {}. Give only images that it lists.",
         quote(path_), quote(frame.source));
  }
  if (!name) {
    ++unlabelled_;
    return std::nullopt;
  }
  const std::string& file = files_[*name];
  const int classes = file_classes_.empty() ? classes_ : static_cast<int>(file_classes_.size());
  std::vector<TrueObject> objects =
      parse_yolo_truth(read_truth_file(file), quote(file), frame, classes, task_ == DetectionTask::kPose);
  if (file_classes_.empty()) return objects;
  for (TrueObject& object : objects) {
    const auto found = matched_.find(object.class_index);
    if (found == matched_.end()) refuse_category(quote(file), object.class_index, file_classes_[object.class_index]);
    object.class_index = found->second;
  }
  return objects;
}

void Truth::compare(std::span<const Detection> detections, std::span<const TrueObject> objects) {
  if (is_by_name_) return;
  for (const TrueObject& object : objects) {
    least_class_ = std::min(least_class_, object.class_index);
    const auto found =
        std::ranges::find_if(detections, [&](const Detection& one) { return overlap(one.box, object) >= 0.5; });
    if (found != detections.end() && !object.crowd) answers_.add(object.class_index, found->class_index);
  }
}

void Truth::check_fit() const {
  const auto labelled = static_cast<int64_t>(file_names_.taken());
  if (const int64_t unused = std::ssize(files_) - labelled; unlabelled_ > labelled && unused > 0) {
    fail(ErrorCode::kInvalidArgument,
         "{} of {} images have no label file in {}, while {} of the files there are for no image. Name them alike, as "
         "NAME.jpg and NAME.txt, and give an image that shows nothing an empty one.",
         unlabelled_, unlabelled_ + labelled, quote(path_), unused);
  }
  const auto refuse = [&](std::string_view finding) {
    fail(
        ErrorCode::kInvalidArgument, "by the model's answers, the truth {} {}, so a mAP would be wrong. {}",
        quote(path_), finding,
        coco_
            ? "Give --labels with its names, in the order that the model has them."
            : "Put its names in a classes.txt in that folder, and give --labels if the model has other names or none.");
  };
  if (least_class_ > 0 && answers_.favours([](int64_t index) { return index - 1; }))
    refuse("numbers its classes from 1, and the model from 0");
  // The numbers of YOLO's files are as a rule the model's, so there a few answers prove nothing.
  constexpr int64_t kEnoughAnswers = 10;
  const bool is_guess = coco_ || !file_classes_.empty(), are_enough = answers_.total() >= kEnoughAnswers;
  const int64_t right = answers_.right(), at_best = answers_.right_at_best();
  if ((answers_.has_exchanged_classes() && (is_guess || 4 * right < 3 * at_best)) ||
      (are_enough && 4 * right < at_best))
    refuse("has its classes in another order");
}

}  // namespace tenon
