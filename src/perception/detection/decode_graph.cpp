#include "perception/detection/decode_graph.h"

#include <algorithm>

#include "perception/detection/final_heads.h"
#include "perception/detection/final_table.h"

namespace tenon {
namespace {

/// As in Ultralytics' decoder.
constexpr int64_t kMostCandidates = 30'000;

enum Limit : uint8_t { kConfidence, kIou, kMost, kAgnostic, kLimitCount };

Expr whole(int64_t value) { return Expr::integer(value); }

class Decoder : Builder {
 public:
  Decoder(Graph& graph, const Head& head, const DetectorSettings& settings, const Dim& batch)
      : Builder(graph), head_(head), settings_(settings) {
    set_origins({std::string(kDecodeProgram)});
    batch_ = batch.is_constant() ? batch : symbol("batch", batch.min(), batch.typical(), batch.max());
  }

  void write() {
    std::vector<ValueId> given;
    given.reserve(head_.candidates.size());
    if (has_final_head(head_.layout)) {
      given.push_back(add_final_table(*this, head_, settings_.input, batch_));
    } else {
      for (const Port& port : head_.candidates) given.push_back(from_network(port));
    }
    if (head_.prototypes) output(kPrototypesOutput, cast(from_network(*head_.prototypes), DType::kF16));
    limits_ = input(kLimitsInput, DType::kF32, {int{kLimitCount}});
    wanted_ = input(kWantedInput, DType::kU8, {settings_.class_slots()});

    const bool efficient = head_.layout == HeadLayout::kEfficientNms;
    table_ = head_.layout == HeadLayout::kYolov8 ? transpose(given[0], {0, 2, 1}) : given[efficient ? 1 : 0];
    count_ = graph()[table_].shape[1];
    first_extra_ = graph()[table_].shape[2].constant() - head_.extras;
    if (efficient) {
      // The places that it does not use have a score of zero, which never passes.
      scores_ = reshape(given[2], {batch_, count_, 1});
      admit(reshape(given[3], {batch_, count_, 1}));
    } else if (!settings_.suppresses()) {
      scores_ = slice(table_, 2, 4, 1);
      admit(slice(table_, 2, 5, 1));
    } else {
      admit_best_classes();
    }
    output(kRowsOutput, gather_rows(suppress()));
  }

 private:
  ValueId from_network(const Port& port) {
    Shape shape = port.shape;
    shape[0] = batch_;
    return input(port.name, port.dtype, shape);
  }
  DType type_of(ValueId value) { return graph()[value].dtype; }
  /// Input `index` of a map, which is `value`, as float32.
  Expr number(int index, ValueId value, std::vector<Expr> position) {
    return tenon::cast(Expr::fetch(index, type_of(value), std::move(position)), DType::kF32);
  }
  ValueId limit(Limit which) { return reshape(slice(limits_, 0, int{which}, 1), {}); }
  bool is_oriented() const { return head_.task == DetectionTask::kOriented; }

  void admit_best_classes() {
    const bool has_objectness = head_.layout == HeadLayout::kYolov5;
    scores_ = slice(table_, 2, has_objectness ? 5 : 4, head_.classes);
    const ValueId best = head_.classes > 1 ? sort(scores_, {.axis = 2, .descending = true}, 1)
                                           : add(Map{whole(0)}, {}, DType::kI64, {batch_, count_, 1});
    if (has_objectness) {
      const Expr image = Expr::index(0), box = Expr::index(1), column = Expr::input(0, DType::kI64) + whole(5);
      scores_ = add(Map{number(1, table_, {image, box, column}) * number(1, table_, {image, box, whole(4)})},
                    {best, table_}, DType::kF32, {batch_, count_, 1});
    }
    admit(best);
  }

  /// Sets `classes_` from classes[batch, count, 1], with -1 where the score or the class is not wanted. A NaN passes,
  /// so that it is reported.
  void admit(ValueId classes) {
    const Expr its_class = tenon::cast(Expr::input(0, type_of(classes)), DType::kI64);
    const Expr score = number(1, scores_, {Expr::index(0), Expr::index(1), its_class});
    const Expr is_wanted = tenon::cast(Expr::fetch(3, DType::kU8, {its_class}), DType::kBool);
    const Expr passes = is_wanted & !(score <= number(2, limits_, {whole(kConfidence)}));
    classes_ = reshape(add(Map{tenon::cast(select(passes, its_class, whole(-1)), DType::kI32)},
                           {classes, scores_, limits_, wanted_}, DType::kI32, {batch_, count_, 1}),
                       {batch_, count_});
  }

  ValueId suppress() {
    const Expr column = select(Expr::index(2) < whole(4), Expr::index(2), whole(first_extra_));
    const bool rotates = is_oriented() && settings_.suppresses();
    const ValueId boxes = rotates ? add(Map{number(0, table_, {Expr::index(0), Expr::index(1), column})}, {table_},
                                        DType::kF32, {batch_, count_, 5})
                                  : slice(table_, 2, 0, 4);
    // Boxes that are final are only ranked and counted: none share more than all.
    const ValueId overlap =
        settings_.suppresses() ? limit(kIou) : constant(tensor_from_doubles(DType::kF32, {}, std::vector{2.0}));
    // An RT-DETR gives as many detections as it has queries, however many classes each has.
    const Dim most = head_.layout == HeadLayout::kRtDetr ? head_.candidates.front().shape[1] : count_;
    return add(Suppress{rotates ? BoxCoding::kOriented : BoxCoding::kCenter, kMostCandidates},
               {boxes, scores_, classes_, overlap, limit(kMost), limit(kAgnostic)}, DType::kI64,
               {batch_, std::min<int64_t>(settings_.places, most.max())});
  }

  ValueId gather_rows(ValueId kept) {
    const Expr image = Expr::index(0), column = Expr::index(2);
    const Expr box = Expr::fetch(0, DType::kI64, {image, Expr::index(1)});
    const auto table = [&](const Expr& at) { return number(1, table_, {image, box, at}); };
    const Expr its_class = tenon::cast(Expr::fetch(2, DType::kI32, {image, box}), DType::kI64);

    Expr value = table(select(column < whole(4), column, column + whole(first_extra_ - kRowStart)));
    if (settings_.suppresses() && !is_oriented()) {
      const Expr axis = column & whole(1), half = table(axis + whole(2)) * value.like(0.5);
      value = select(column < whole(4), select(column < whole(2), table(axis) - half, table(axis) + half), value);
    }
    const Expr is_class = apply(ScalarOp::kEqual, column, whole(5));
    value = select(apply(ScalarOp::kEqual, column, whole(4)), number(3, scores_, {image, box, its_class}),
                   select(is_class, tenon::cast(its_class, DType::kF32), value));
    value = select(box < whole(0), select(is_class, value.like(-1), value.like(0)), value);
    return add(Map{value}, {kept, table_, classes_, scores_}, DType::kF32,
               {batch_, graph()[kept].shape[1], kRowStart + head_.extras});
  }

  const Head& head_;
  const DetectorSettings& settings_;
  Dim batch_;
  Dim count_;
  int64_t first_extra_ = 0;
  ValueId limits_ = 0;
  ValueId wanted_ = 0;
  ValueId table_ = 0;    ///< [batch, count, numbers], starting with the box.
  ValueId scores_ = 0;   ///< [batch, count, classes or 1]
  ValueId classes_ = 0;  ///< [batch, count]
};

}  // namespace

Graph decode_graph(const Head& head, const DetectorSettings& settings, const Dim& batch) {
  Graph graph;
  Decoder(graph, head, settings, batch).write();
  return graph;
}

}  // namespace tenon
