// TensorRT's batched NMS: suppression within each class, then the best of all classes.
#include <cmath>

#include "onnx/operators/tensorrt/parts.h"

namespace tenon::onnx::tensorrt {

Detections suppress_by_class(Lowering& n, const BatchedNms& settings) {
  const Shape box_shape = shape_of_rank(n, n.input(0), 4, 4), given = shape_of_rank(n, n.input(1), 3, 4);
  const Dim &batch = box_shape[0], &count = box_shape[1], classes = settings.classes, rows = batch * classes;
  require(settings.classes > 0 && settings.kept > 0, "it needs at least one class, and must keep at least one box");
  require(given[0] == batch && given[1] == count && product(sub_shape(given, 2)) == classes && box_shape[3] == 4 &&
              (box_shape[2] == 1 || box_shape[2] == classes),
          "the boxes {} and the scores {} do not fit {} classes", to_string(box_shape), to_string(given),
          settings.classes);
  const DType box_type = n.dtype(n.input(0)), score_type = n.dtype(n.input(1));
  require(is_float(box_type) && is_float(score_type), "the boxes and the scores must be floats");

  // Each class of each image is a row of its own.
  const Expr zero = Expr::integer(0), two = Expr::integer(2), side = apply(ScalarOp::kRemainder, Expr::index(3), two);
  const auto coordinate = [&](const Expr& at) {
    return Expr::fetch(0, box_type, {Expr::index(0), Expr::index(2), Expr::index(1), at});
  };
  const Expr a = coordinate(side), b = coordinate(side + two);
  const Expr corner = select(Expr::index(3) < two, min(a, b), max(a, b) + a.like(settings.counts_pixels ? 1 : 0));
  const ValueId corners = n.map({n.input(0)}, corner.type(), {batch, classes, count, 4}, corner);
  const ValueId scores = swap_last_axes(n, n.reshape(n.input(1), {batch, count, classes}));
  const ValueId candidates = n.elementwise({scores}, [&](Exprs e) {
    const Expr passes =
        (e[0].like(settings.least_score) < e[0]) & !equal(Expr::index(1), Expr::integer(settings.background));
    return cast(passes, DType::kI32) - Expr::integer(1, DType::kI32);
  });
  const int64_t most = settings.candidates > 0 ? settings.candidates : INT32_MAX,
                places = std::min(most, settings.kept);
  const ValueId kept =
      n.reshape(n.add(Suppress{.most_candidates = most},
                      {n.reshape(corners, {rows, count, 4}), n.reshape(scores, {rows, count, 1}),
                       n.reshape(candidates, {rows, count}), filled(n, DType::kF32, {}, settings.overlap),
                       integer_scalar(n, DType::kI64, places), integer_scalar(n, DType::kI64, 1)},
                      DType::kI64, {rows, places}),
                {batch, classes * places});

  const Expr image = Expr::index(0), own = Expr::input(0, DType::kI64);
  const Expr own_score = Expr::fetch(1, score_type, {image, Expr::index(1) / Expr::integer(places), own});
  const ValueId kept_scores =
      n.map({kept, scores}, score_type, n.shape(kept), select(own < zero, own_score.like(-HUGE_VAL), own_score));
  const Dim ranked = min(classes * places, settings.kept);
  const ValueId order = n.sort(kept_scores, {.axis = 1, .descending = true}, ranked);

  const Expr slot = Expr::fetch(0, DType::kI64, {image, Expr::index(1)}),
             box = Expr::fetch(1, DType::kI64, {image, slot});
  const Expr label = slot / Expr::integer(places), is_used = (zero <= box) & (Expr::index(1) < Expr::size(ranked));
  const auto output = [&](ValueId source, DType dtype, const Shape& tail, const Expr& value) {
    return n.map({order, kept, source}, dtype, joined({batch, settings.kept}, tail),
                 select(is_used, value, value.like(is_float(dtype) ? 0 : -1)));
  };
  const Expr edge = Expr::fetch(2, box_type, {image, box, label, Expr::index(2)});
  return {output(n.input(0), box_type, {4}, settings.clips ? min(max(edge, edge.like(0)), edge.like(1)) : edge),
          output(kept_scores, score_type, {}, Expr::fetch(2, score_type, {image, slot})),
          output(kept, DType::kI32, {}, cast(label, DType::kI32)),
          output(kept, DType::kI32, {}, cast(box, DType::kI32))};
}

namespace {

Detections read_and_suppress(Lowering& n) {
  read_plugin_identity(n);
  n.ignore({"scoreBits"});  // It lets a sort of 16-bit scores be less exact.
  const bool is_normalized = n.flag("isNormalized", true), clips = n.flag("clipBoxes", true),
             is_caffe = n.flag("caffeSemantics", true);
  const Dim per_box = shape_of_rank(n, n.input(0), 4, 4)[2];
  const auto classes = n.required<int64_t>("numClasses");
  require(per_box == (n.flag("shareLocation", per_box == 1) ? 1 : classes), "shareLocation does not fit the boxes {}",
          to_string(n.shape(n.input(0))));
  return suppress_by_class(n, {classes, n.integer("backgroundLabelId", -1), n.required<int64_t>("topK"),
                               n.required<int64_t>("keepTopK"), n.required<double>("scoreThreshold"),
                               n.required<double>("iouThreshold"), clips && is_normalized, is_caffe && !is_normalized});
}

/// The two plugins differ only in the shape of their counts.
template <bool kIsDynamic>
void lower_batched_nms(Lowering& n) {
  const Detections found = read_and_suppress(n);
  const ValueId used = n.elementwise({found.classes}, [](Exprs e) { return cast(e[0].like(0) <= e[0], DType::kI32); });
  const ValueId counts = n.reduce(used, Reduction::kSum, {1});
  set_outputs(n, {kIsDynamic ? counts : flattened(n, counts), found.boxes, found.scores,
                  n.cast(found.classes, n.dtype(found.scores))});
}

}  // namespace

Operators batched_nms_operators() {
  static constexpr Operator kRows[] = {
      {"BatchedNMSDynamic_TRT", 1, lower_batched_nms<true>, "TensorRT's plugin, in any domain."},
      {"BatchedNMS_TRT", 1, lower_batched_nms<false>, "TensorRT's plugin, in any domain."},
  };
  return kRows;
}

}  // namespace tenon::onnx::tensorrt
