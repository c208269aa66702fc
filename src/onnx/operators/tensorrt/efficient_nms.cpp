// TensorRT's EfficientNMS plugin, which exporters of detectors put at the end of a model.
#include <cmath>

#include "onnx/operators/common.h"

namespace tenon::onnx::tensorrt {
namespace {

/// The plugin passes on no more than this.
constexpr int64_t kMostCandidates = 5000;

/// [batch, boxes, 4] as least and greatest corners, from boxes[batch, boxes, 1 or classes, 4] and any anchors.
ValueId decode_corners(Lowering& n, ValueId boxes, bool centered) {
  const Shape shape = n.shape(boxes);
  std::vector<ValueId> inputs = {boxes};
  if (const std::optional<ValueId> anchors = n.optional_input(2)) {
    const Shape given = shape_of_rank(n, *anchors, 3, 3);
    require((given[0] == 1 || given[0] == shape[0]) && given[1] == shape[1] && given[2] == 4,
            "the anchors {} do not fit the boxes {}", to_string(given), to_string(shape));
    inputs.push_back(*anchors);
  }
  const Expr two = Expr::integer(2), axis = apply(ScalarOp::kRemainder, Expr::index(3), two);
  const auto number = [&](const Expr& at) {
    return Expr::fetch(0, n.dtype(boxes), {Expr::index(0), Expr::index(1), Expr::index(2), at});
  };
  Expr a = number(axis), b = number(axis + two);
  if (inputs.size() > 1) {
    const auto anchor = [&](const Expr& at) {
      return Expr::fetch(1, n.dtype(inputs[1]), {Expr::index(0), Expr::index(1), at});
    };
    const Expr first = anchor(axis), second = anchor(axis + two);
    a = centered ? a * second + first : a + first;
    b = centered ? second * exp(b) : b + second;
  }
  const Expr is_least = Expr::index(3) < two, half = b / b.like(2);
  const Expr corner = centered ? select(is_least, a - half, a + half) : select(is_least, min(a, b), max(a, b));
  return n.reshape(n.map(inputs, corner.type(), shape, corner), {shape[0], shape[1] * shape[2], 4});
}

void lower_efficient_nms(Lowering& n) {
  n.choice("plugin_version", {"1"});
  n.ignore({"plugin_namespace"});
  const double least = n.required<double>("score_threshold"), overlap = n.required<double>("iou_threshold");
  const int64_t most = n.required<int64_t>("max_output_boxes"), coding = n.required<int64_t>("box_coding");
  require(least >= 0 && overlap > 0 && most > 0 && (coding == 0 || coding == 1),
          "score_threshold must be at least 0, iou_threshold and max_output_boxes above 0, and box_coding 0 or 1");

  const Shape given = shape_of_rank(n, n.input(1), 3, 4), box_shape = shape_of_rank(n, n.input(0), 3, 4);
  const Dim &batch = given[0], &count = given[1], &classes = given[2];
  const Dim per_box = box_shape.size() == 4 ? box_shape[2] : Dim(1), length = count * classes;
  require(box_shape[0] == batch && box_shape[1] == count && box_shape.back() == 4 &&
              (per_box == 1 || per_box == classes) && (given.size() == 3 || given[3] == 1),
          "the boxes {} do not fit the scores {}", to_string(box_shape), to_string(given));
  const DType box_type = n.dtype(n.input(0)), score_type = n.dtype(n.input(1));
  require(is_float(box_type) && is_float(score_type), "the boxes and the scores must be floats");
  const ValueId corners = decode_corners(n, n.reshape(n.input(0), {batch, count, per_box, 4}), coding == 1);

  // Each pair of a box and a class is a candidate. The sigmoid keeps their order, so they are ranked without it.
  const bool logits = n.required<int64_t>("score_activation") != 0;
  const auto activate = [&](const Expr& score) { return logits ? apply(ScalarOp::kSigmoid, score) : score; };
  const ValueId scores = n.reshape(n.input(1), {batch, length, 1});
  const Expr score = activate(Expr::input(0, score_type));
  const Expr pair_class = apply(ScalarOp::kRemainder, Expr::index(1), Expr::size(classes));
  const Expr passes =
      (score.like(least) <= score) & !equal(pair_class, Expr::integer(n.required<int64_t>("background_class")));
  const ValueId candidates = n.map({n.reshape(scores, {batch, length})}, DType::kI32, {batch, length},
                                   cast(select(passes, pair_class, Expr::integer(-1)), DType::kI32));
  // Here an overlap that equals the threshold suppresses too.
  const ValueId kept =
      n.add(Suppress{.most_candidates = kMostCandidates},
            {corners, scores, candidates, filled(n, DType::kF32, {}, std::nextafter(static_cast<float>(overlap), 0.0F)),
             integer_scalar(n, DType::kI64, most), integer_scalar(n, DType::kI64, n.flag("class_agnostic"))},
            DType::kI64, {batch, most});

  const Expr image = Expr::index(0), pair = Expr::fetch(0, DType::kI64, {image, Expr::index(1)});
  const Expr is_used = Expr::integer(0) <= pair;
  const auto output = [&](int index, std::vector<ValueId> inputs, DType dtype, const Shape& shape, const Expr& value) {
    n.set_output(index, n.map(std::move(inputs), dtype, shape, select(is_used, value, value.like(0))));
  };
  n.set_output(n.reduce(n.map({kept}, DType::kI32, {batch, most}, cast(is_used, DType::kI32)), Reduction::kSum, {1}));
  const Expr box = per_box == 1 ? pair / Expr::size(classes) : pair;
  output(1, {kept, corners}, box_type, {batch, most, 4},
         Expr::fetch(1, n.dtype(corners), {image, box, Expr::index(2)}));
  output(2, {kept, scores}, score_type, {batch, most},
         activate(Expr::fetch(1, score_type, {image, pair, Expr::integer(0)})));
  output(3, {kept}, DType::kI32, {batch, most},
         cast(apply(ScalarOp::kRemainder, pair, Expr::size(classes)), DType::kI32));
}

}  // namespace

Operators efficient_nms_operators() {
  static constexpr Operator kRows[] = {
      {"EfficientNMS_TRT", 1, lower_efficient_nms, "TensorRT's plugin, in any domain."},
  };
  return kRows;
}

}  // namespace tenon::onnx::tensorrt
