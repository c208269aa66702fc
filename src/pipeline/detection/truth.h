// The objects that people marked in images.
#pragma once

#include <map>
#include <optional>

#include "pipeline/truth/confusion.h"
#include "pipeline/truth/image_index.h"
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
  ImageIndex names;
  std::vector<Picture> pictures;        ///< By the number of their name.
  std::map<int, int64_t> category_ids;  ///< By class.
  bool is_by_order = false;

  /// Throws kInvalidFile.
  static CocoTruth parse(std::string_view text, std::string_view what, int classes,
                         std::span<const std::string> labels);
  /// Null if there is none.
  const Picture* find(const std::string& path) const;
};

/// A COCO annotation file, or a folder of YOLO label files, whose numbers are the model's unless a classes.txt there
/// names them.
class Truth {
 public:
  Truth(std::string path, int classes, std::span<const std::string> labels, DetectionTask task);

  /// Throws for a video's frame, and for an image that a COCO file lacks. Nothing if the folder has no file for the
  /// image, which by custom means that it shows no object.
  std::optional<std::vector<TrueObject>> objects_in(const Frame& frame);
  /// Keeps what `check_fit` needs of an image's detections, of which the best comes first.
  void compare(std::span<const Detection> detections, std::span<const TrueObject> objects);
  /// After the last image. Throws kInvalidArgument if the truth seems to be of other images, or to count its classes
  /// otherwise than the model.
  void check_fit() const;
  const std::optional<CocoTruth>& coco() const { return coco_; }

 private:
  void list_label_files(std::span<const std::string> labels);

  std::string path_;
  int classes_;
  DetectionTask task_;
  std::optional<CocoTruth> coco_;
  ImageIndex file_names_;
  std::vector<std::string> files_;
  std::vector<std::string> file_classes_;  ///< From classes.txt.
  std::map<int64_t, int> matched_;         ///< The model's class for each of those that has one.
  bool is_by_name_ = false;
  Confusion answers_;
  int least_class_ = INT32_MAX;
  int64_t unlabelled_ = 0;
};

}  // namespace tenon
