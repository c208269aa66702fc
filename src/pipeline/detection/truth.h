// The objects that people marked in images.
#pragma once

#include <map>
#include <optional>

#include "tenon/detect.h"

namespace tenon {

constexpr size_t kMaxTruthBytes = size_t{1} << 29;

struct TrueObject {
  std::array<double, 4> box = {};  ///< Left, top, right and bottom.
  int class_index = 0;
  bool crowd = false;  ///< A region of many, in which a detection is neither right nor wrong.
};

/// The lines of a YOLO label file, in pixels: a class and then, as shares of the image's sides, a centre and a size
/// (which keypoints may follow, if `has_keypoints`) or a polygon's corners. With `classes` at zero any class will do.
/// `what` names the text in messages. Throws kInvalidFile.
std::vector<TrueObject> parse_yolo_truth(std::string_view text, std::string_view what, const Frame& frame, int classes,
                                         bool has_keypoints);

/// A COCO annotation file, with its categories matched to a model's classes: by name, or else in the order of their
/// ids if there is one for each class.
struct CocoTruth {
  struct Picture {
    std::string id;  ///< As JSON.
    std::vector<TrueObject> objects;
  };
  std::map<std::string, Picture> pictures;  ///< By "file_name".
  std::map<int, int64_t> category_ids;      ///< By class.

  /// Throws kInvalidFile.
  static CocoTruth parse(std::string_view text, std::string_view what, int classes,
                         std::span<const std::string> labels);
  /// The one whose name is the longest ending of `path`, or else has its last part. Null if there is none.
  const Picture* find(const std::string& path) const;

 private:
  std::map<std::string, std::string> by_last_part_;  ///< Empty where several share it.
};

/// A COCO annotation file, or a folder of YOLO label files.
class Truth {
 public:
  Truth(std::string path, int classes, std::span<const std::string> labels, DetectionTask task);

  /// Throws for a video's frame, and for an image that a COCO file lacks. Nothing if the folder has no file for the
  /// image, which by custom means that it shows no object.
  std::optional<std::vector<TrueObject>> objects_in(const Frame& frame) const;
  const std::optional<CocoTruth>& coco() const { return coco_; }

 private:
  std::string path_;
  int classes_;
  DetectionTask task_;
  std::optional<CocoTruth> coco_;
};

}  // namespace tenon
