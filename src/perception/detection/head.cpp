#include "perception/detection/head.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/dtype.h"
#include "base/error.h"
#include "io/text.h"
#include "perception/detection/final_heads.h"
#include "perception/literals.h"

namespace tenon {
namespace {

using Metadata = std::map<std::string, std::string>;

std::string entry(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? std::string() : lower_case(trim(found->second));
}

std::optional<DetectionTask> task_in(const Metadata& metadata) {
  const std::string name = entry(metadata, "task");
  if (name.empty()) return std::nullopt;
  const auto* found = std::ranges::find(kTaskNames, name);
  if (found != kTaskNames.end()) return static_cast<DetectionTask>(found - kTaskNames.begin());
  fail(ErrorCode::kUnsupported,
       "the model's metadata gives its task as {}, and the tasks of a detector are {}. Use {}.", quote(name),
       join(kTaskNames, ", "), name == "classify" ? "`tenon classify`" : "`tenon run`, or give --task");
}

/// Its output has the shape of an end-to-end YOLO's, but other coordinates, and it wants no letterbox.
bool is_detr(const Metadata& metadata) {
  const std::string text = entry(metadata, "head") + entry(metadata, "description");
  return text.find("rtdetr") != std::string::npos || text.find("rt-detr") != std::string::npos;
}

bool has_own_nms(const Metadata& metadata) try {
  const nlohmann::json arguments = parse_python_literal(entry(metadata, "args"), "it");
  return arguments.contains("nms") && arguments["nms"] == "true";
} catch (const Error&) {
  return false;  // Other exporters use the key for other things.
}

/// Such an export repeats its NMS for each image of the batch that it was made for, and leaves any others empty.
void check_batch(const Metadata& metadata, const Dim& batch) {
  const std::optional<int64_t> exported = parse_integer(entry(metadata, "batch"));
  if (!has_own_nms(metadata) || !exported || batch.max() <= *exported) return;
  fail(ErrorCode::kInvalidArgument,
       "this model's own NMS handles batches of up to {}, not {}. Give a smaller --shape, or export it without "
       "nms=True.",
       *exported, batch.max());
}

bool is_efficient_nms(const std::vector<Port>& outputs, const Dim& batch) {
  if (outputs.size() != 4 || outputs[2].shape.size() != 2) return false;
  const Dim& places = outputs[2].shape[1];
  return is_integer(outputs[0].dtype) && outputs[0].shape == Shape{batch, 1} && is_float(outputs[1].dtype) &&
         outputs[1].shape == Shape{batch, places, 4} && is_float(outputs[2].dtype) && outputs[2].shape[0] == batch &&
         is_integer(outputs[3].dtype) && outputs[3].shape == outputs[2].shape && places.is_constant();
}

/// The numbers of a candidate beside its scores and extras.
int fixed_numbers(HeadLayout layout) {
  return layout == HeadLayout::kYolov8 ? 4 : layout == HeadLayout::kYolov5 ? 5 : kRowStart;
}

/// The number of scores that a candidate would have in this layout, or -1.
int64_t scores_in(const Port& output, HeadLayout layout, int extras) {
  const Dim& numbers = output.shape[layout == HeadLayout::kYolov8 ? 1 : 2];
  const int64_t scores = numbers.is_constant() ? numbers.constant() - fixed_numbers(layout) - extras : -1;
  const bool fits = layout == HeadLayout::kEndToEnd ? scores == 0 : scores > 0 && scores <= kMostClasses;
  return fits ? scores : -1;
}

class Recognizer {
 public:
  Recognizer(const std::vector<Port>& outputs, const Dim& batch, const Metadata& metadata, int named_classes)
      : outputs_(outputs), batch_(batch), metadata_(metadata), named_classes_(named_classes) {}

  Head recognize(const HeadChoices& choices) const {
    if (is_efficient_nms(outputs_, batch_) && (!choices.layout || choices.layout == HeadLayout::kEfficientNms)) {
      if (choices.task && choices.task != DetectionTask::kDetect) refuse("EfficientNMS_TRT gives only boxes");
      return {.layout = HeadLayout::kEfficientNms, .classes = named_classes_, .candidates = outputs_};
    }
    if (choices.layout == HeadLayout::kEfficientNms) refuse("these are not the four outputs of EfficientNMS_TRT");
    if (const std::optional<HeadLayout> layout = stated_layout(choices); layout && has_final_head(*layout)) {
      if (choices.task.value_or(DetectionTask::kDetect) != DetectionTask::kDetect || choices.keypoints)
        refuse("that layout gives only boxes");
      std::string cause;
      if (std::optional<Head> head = final_head(*layout, outputs_, batch_, named_classes_, cause)) return *head;
      refuse(cause);
    }

    const std::optional<DetectionTask> task = choices.task ? choices.task : task_in(metadata_);
    Head head = with_task(task, choices);
    head.layout = choices.layout ? *choices.layout : only_layout(head);
    const int64_t scores = scores_in(head.candidates.front(), head.layout, head.extras);
    if (scores < 0) {
      refuse(format("they are not in the layout {} for the task {}", kLayoutNames.at(static_cast<size_t>(head.layout)),
                    kTaskNames.at(static_cast<size_t>(head.task))));
    }
    head.classes = scores > 0 ? static_cast<int>(scores) : named_classes_;
    return head;
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    fail(ErrorCode::kUnsupported,
         "cannot decode this model's outputs, {}: {}. The layouts that --layout takes are\n"
         "  yolov8         [batch, 4 + classes, boxes], which YOLO11 has too\n"
         "  yolov5         [batch, boxes, 5 + classes]\n"
         "  end2end        [batch, boxes, 6], from YOLO26 or with NMS built in\n"
         "  efficient-nms  the four outputs of EfficientNMS_TRT\n"
         "  detr           boxes [batch, queries, 4] and logits for a softmax, the last for no object\n"
         "  rt-detr        the same with logits for a sigmoid, as of D-FINE and RF-DETR\n"
         "  boxes          final corners, scores and labels, as of torchvision and mmdeploy\n"
         "with --task segment, pose or obb where more numbers follow a YOLO's. Use `tenon run` for other models.",
         join(outputs_, " and ", [](const Port& port) { return quote(port.name) + " " + describe(port); }), cause);
  }

  std::optional<HeadLayout> stated_layout(const HeadChoices& choices) const {
    if (choices.layout) return choices.layout;
    if (names_final_boxes(outputs_)) return HeadLayout::kBoxes;
    if (is_detr(metadata_)) return HeadLayout::kRtDetr;
    std::string family = entry(metadata_, "model_type");
    std::erase_if(family, [](char c) { return c == '_' || c == '-'; });
    return layout_of_family(family);
  }

  std::vector<Port> of_rank(size_t rank) const {
    std::vector<Port> ports = outputs_;
    std::erase_if(ports, [&](const Port& port) {
      return port.shape.size() != rank || !is_float(port.dtype) || port.shape[0] != batch_;
    });
    return ports;
  }

  /// All but the layout and the classes.
  Head with_task(std::optional<DetectionTask> task, const HeadChoices& choices) const {
    Head head = {.candidates = of_rank(3)};
    if (head.candidates.size() != 1) refuse("nothing tells its layout, and a YOLO has one output of three axes");
    const std::vector<Port> planes = of_rank(4);
    const bool has_prototypes = planes.size() == 1 && planes[0].shape[1].is_constant();
    head.task = task.value_or(choices.keypoints ? DetectionTask::kPose
                              : has_prototypes  ? DetectionTask::kSegment
                                                : DetectionTask::kDetect);
    if (choices.keypoints && head.task != DetectionTask::kPose) refuse("--keypoints goes with --task pose");
    if (head.task == DetectionTask::kSegment) {
      if (!has_prototypes) refuse("masks need one output of prototypes, [batch, count, height, width]");
      head.prototypes = planes[0];
      head.extras = static_cast<int>(std::min<int64_t>(planes[0].shape[1].constant(), kMostClasses));
    } else if (head.task == DetectionTask::kPose) {
      const std::string given = entry(metadata_, "kpt_shape");
      if (!choices.keypoints && given.empty())
        refuse("nothing says how many keypoints it has, as --keypoints 17x3 would");
      head.keypoints = choices.keypoints ? *choices.keypoints : parse_keypoint_shape(given);
      head.extras = head.keypoints.count * head.keypoints.numbers;
    } else if (head.task == DetectionTask::kOriented) {
      head.extras = 1;
    }
    return head;
  }

  HeadLayout only_layout(const Head& head) const {
    if (entry(metadata_, "end2end") == "true" || has_own_nms(metadata_)) return HeadLayout::kEndToEnd;
    if (named_classes_ == 0) refuse("no metadata tells its layout and its classes");
    const auto has_scores = [&](HeadLayout layout, int count) {
      return scores_in(head.candidates.front(), layout, head.extras) == count;
    };
    if (has_scores(HeadLayout::kYolov8, named_classes_)) return HeadLayout::kYolov8;
    // A YOLOv5 of one class has an end-to-end model's shape. Its exporter writes a stride and no task.
    const bool final = has_scores(HeadLayout::kEndToEnd, 0);
    if (final && metadata_.contains("task")) return HeadLayout::kEndToEnd;
    if (has_scores(HeadLayout::kYolov5, named_classes_) && (!final || metadata_.contains("stride")))
      return HeadLayout::kYolov5;
    refuse(final ? "no metadata tells its layout" : format("they fit no layout with {} classes", named_classes_));
  }

  const std::vector<Port>& outputs_;
  const Dim& batch_;
  const Metadata& metadata_;
  int named_classes_;
};

}  // namespace

KeypointShape parse_keypoint_shape(std::string_view text) {
  std::vector<int64_t> sizes;
  for (const std::string_view item : split(text, "[](),xX")) {
    if (!item.empty()) sizes.push_back(parse_integer(item).value_or(0));
  }
  if (sizes.size() == 1) sizes.push_back(3);
  if (sizes.size() != 2 || sizes[0] < 1 || sizes[0] > kMostKeypoints || sizes[1] < 2 || sizes[1] > 3) {
    fail(ErrorCode::kInvalidArgument, "expected the count of keypoints and their 2 or 3 numbers, such as 17x3, not {}",
         quote(text));
  }
  return {static_cast<int>(sizes[0]), static_cast<int>(sizes[1])};
}

bool claims_to_detect(const Metadata& metadata) {
  return std::ranges::find(kTaskNames, entry(metadata, "task")) != kTaskNames.end();
}

Head recognize_head(const std::vector<Port>& outputs, const Dim& batch, const Metadata& metadata,
                    const HeadChoices& choices, int named_classes) {
  check_batch(metadata, batch);
  return Recognizer(outputs, batch, metadata, named_classes).recognize(choices);
}

}  // namespace tenon
