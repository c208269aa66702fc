#include "detect_report.h"

#include <algorithm>
#include <utility>

#include "console.h"
#include "frames.h"
#include "pipeline/detection/masks.h"

namespace tenon::cli {
namespace {

Json mask_json(const Mask& mask, const Frame& frame) {
  return Json::object({{"size", Json::array(std::array{frame.height, frame.width})},
                       {"counts", coco_runs(mask, {frame.height, frame.width})}});
}

Json corners_json(const OrientedBox& box) {
  return Json::array(box.corners(), [](const std::array<float, 2>& corner) { return Json::array(corner); });
}

Json detection_json(const Detection& found, const CropReport* crop, const Frame& frame, Labels labels) {
  Json::Members members = {{"box", Json::array(found.box)},
                           {"score", found.score},
                           {"class", found.class_index},
                           {"label", label_of(found.class_index, labels)}};
  if (const std::optional<OrientedBox>& box = found.oriented) {
    members.emplace_back("oriented", Json::array(std::array{box->x, box->y, box->width, box->height, box->angle}));
    members.emplace_back("corners", corners_json(*box));
  }
  if (!found.keypoints.empty()) {
    members.emplace_back("keypoints", Json::array(found.keypoints, [](const Keypoint& point) {
                           return Json::array(std::array{point.x, point.y, point.score});
                         }));
  }
  if (found.mask) members.emplace_back("mask", mask_json(*found.mask, frame));
  if (found.track) members.emplace_back("track", *found.track);
  if (crop != nullptr) members.emplace_back("then", crop->json);
  return Json::object(members);
}

/// What a row of the table says beyond the box.
std::string remark_on(const Detection& found) {
  constexpr double kDegreesPerRadian = 57.29577951308232;
  if (const std::optional<OrientedBox>& box = found.oriented)
    return format("{:.0f}x{:.0f} at {:.1f} degrees", box->width, box->height, box->angle * kDegreesPerRadian);
  if (found.mask) return format("{} pixels", std::ranges::count(found.mask->pixels, 1));
  const auto visible = std::ranges::count_if(found.keypoints, [](const Keypoint& point) { return point.score >= 0.5; });
  return found.keypoints.empty() ? "" : format("{} of {} keypoints", visible, found.keypoints.size());
}

Json::Members precision_members(const AveragePrecision& precision) {
  return {{"map", precision.overall}, {"map50", precision.at_50}, {"map75", precision.at_75}};
}

}  // namespace

void print_detections(const Frame& frame, std::span<const Detection> detections, std::span<const CropReport> crops,
                      Labels labels, bool as_json) {
  const auto crop_of = [&](const Detection& found) {
    return crops.empty() ? nullptr : &crops[&found - detections.data()];
  };
  if (as_json) {
    Json::Members members = source_members(frame);
    members.emplace_back("width", frame.width);
    members.emplace_back("height", frame.height);
    members.emplace_back("detections", Json::array(detections, [&](const Detection& found) {
                           return detection_json(found, crop_of(found), frame, labels);
                         }));
    return print_line(Json::object(members).text());
  }
  print_line(describe_source(frame) + (detections.empty() ? ": nothing found" : ""));
  if (detections.empty()) return;
  std::vector<std::vector<std::string>> rows = {{" score", "class", " left", "  top", "right", "bottom"}};
  for (const Detection& found : detections) {
    const auto& [left, top, right, bottom] = found.box;
    std::vector<std::string> remarks = {found.track ? format("track {}", *found.track) : "", remark_on(found),
                                        crops.empty() ? "" : crop_of(found)->remark};
    std::erase(remarks, "");
    rows.push_back({format("{:5.1f}%", 100 * found.score), label_of(found.class_index, labels), format("{:5.0f}", left),
                    format("{:5.0f}", top), format("{:5.0f}", right), format("{:6.0f}", bottom), join(remarks, ", ")});
  }
  print_table(rows, "  ");
}

void print_precision(std::span<const ClassPrecision> classes, int64_t images, Labels labels, bool as_json) {
  ClassPrecision all = {.precision = mean_precision(classes)};
  for (const ClassPrecision& one : classes) all.objects += one.objects;
  if (as_json) {
    const auto with_figures = [](Json::Members members, const ClassPrecision& of) {
      members.emplace_back("objects", of.objects);
      std::ranges::copy(precision_members(of.precision), std::back_inserter(members));
      return members;
    };
    Json::Members members = with_figures({{"images", images}}, all);
    members.emplace_back("classes", Json::array(classes, [&](const ClassPrecision& one) {
                           return Json::object(with_figures(
                               {{"class", one.class_index}, {"label", label_of(one.class_index, labels)}}, one));
                         }));
    return print_line(Json::object(members).text());
  }
  std::vector<std::vector<std::string>> rows = {{"class", "objects", "mAP50-95", "mAP50", "mAP75"}};
  const auto add_row = [&](const std::string& name, const ClassPrecision& of) {
    rows.push_back({name, format("{:7}", of.objects), format("{:8.2f}", 100 * of.precision.overall),
                    format("{:5.1f}", 100 * of.precision.at_50), format("{:5.1f}", 100 * of.precision.at_75)});
  };
  for (const ClassPrecision& one : classes) add_row(label_of(one.class_index, labels), one);
  add_row("all boxes in " + number_of(images, "image"), all);
  print_table(rows);
}

CocoResults::CocoResults(std::string path, Labels labels, const CocoTruth* truth, std::span<const InputFile> inputs)
    : file_(std::move(path)),
      truth_(truth),
      ids_(inputs),
      has_coco_classes_(labels.size() == 80 && labels.front() == "person" && labels.back() == "toothbrush"),
      has_coco_ids_(labels.size() == 91 && labels[1] == "person" && labels.back() == "toothbrush") {
  if (truth == nullptr && ids_.by_path() > 0)
    notice(
        format("{} share a name with another, so their image ids are their paths", number_of(ids_.by_path(), "input")));
}

std::string CocoResults::image_id(const Frame& frame) {
  const CocoTruth::Picture* picture = truth_ != nullptr ? truth_->find(frame.source) : nullptr;
  if (picture == nullptr) return ids_.id_of(frame);
  if (const auto [first, is_new] = sources_.try_emplace(picture->id, frame.source); !is_new) {
    fail(ErrorCode::kInvalidArgument, "{} and {} are both the image {} of the truth. Give only one of them.",
         quote(first->second), quote(describe_source(frame)), printable(picture->id));
  }
  return picture->id;
}

std::optional<int64_t> CocoResults::category_id(int class_index) const {
  if (truth_ != nullptr) {
    const auto found = truth_->category_ids.find(class_index);
    return found == truth_->category_ids.end() ? std::nullopt : std::optional(found->second);
  }
  if (has_coco_ids_) return class_index;
  // COCO numbers 91 categories, and these have no annotations.
  constexpr int kUnused[] = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83};
  int64_t id = class_index + 1;
  for (const int unused : kUnused) id += has_coco_classes_ && id >= unused ? 1 : 0;
  return id;
}

void CocoResults::add(const Frame& frame, std::span<const Detection> detections) {
  int64_t& last_frame = last_frames_.try_emplace(frame.source, -1).first->second;
  if (frame.index.value_or(0) <= last_frame) return;
  last_frame = frame.index.value_or(0);
  const Json image = Json::verbatim(image_id(frame));
  std::string text;
  for (const Detection& found : detections) {
    const std::optional<int64_t> category = category_id(found.class_index);
    if (!category) continue;
    const auto& [left, top, right, bottom] = found.box;
    Json::Members members = {{"image_id", image},
                             {"category_id", *category},
                             {"bbox", Json::array(std::array{left, top, right - left, bottom - top})},
                             {"score", found.score}};
    std::vector<float> numbers;
    for (const Keypoint& point : found.keypoints) numbers.insert(numbers.end(), {point.x, point.y, point.score});
    if (!numbers.empty()) members.emplace_back("keypoints", Json::array(numbers));
    if (found.mask) members.emplace_back("segmentation", mask_json(*found.mask, frame));
    if (found.oriented) members.emplace_back("corners", corners_json(*found.oriented));
    text += (std::exchange(is_empty_, false) ? "[\n" : ",\n") + Json::object(members).text();
  }
  file_.write(text);
}

void CocoResults::finish() {
  file_.write(is_empty_ ? "[]\n" : "\n]\n");
  file_.commit();
}

}  // namespace tenon::cli
