// Models of images. Results leave as plain tuples, which tenon._images names.
#include "images.h"

#include <nanobind/stl/array.h>

#include <algorithm>
#include <mutex>

#include "api/image_jobs.h"
#include "api/widening.h"
#include "base/tensor.h"
#include "driver/api.h"
#include "io/text.h"
#include "perception/classify.h"
#include "perception/labels.h"
#include "perception/whole_image.h"
#include "pipeline/detection/crop_queue.h"
#include "pipeline/detection/rows.h"
#include "pipeline/maps/map_decoder.h"
#include "pipeline/tracking/source_trackers.h"

namespace tenon::python {
namespace {

nb::object to_python(const Mask& mask) {
  Tensor pixels(DType::kBool, {mask.height, mask.width});
  std::ranges::copy(mask.pixels, pixels.elements<uint8_t>().begin());
  return nb::make_tuple(mask.left, mask.top, to_numpy(pixels));
}

nb::tuple to_python(const Detection& found, const nb::object& then) {
  nb::list keypoints;
  for (const Keypoint& point : found.keypoints) keypoints.append(nb::make_tuple(point.x, point.y, point.score));
  nb::object oriented = nb::none();
  if (const auto& box = found.oriented) oriented = nb::make_tuple(box->x, box->y, box->width, box->height, box->angle);
  return nb::make_tuple(found.class_index, found.score, found.box, keypoints, oriented,
                        found.mask ? to_python(*found.mask) : nb::none(), found.track, then);
}

void announce_defaults(const Preprocessing& preprocessing, const EngineOptions& options) {
  if (const std::string defaults = describe_defaults(preprocessing); !defaults.empty())
    options.environment.notice(defaults);
}

/// A model that is not wanted for its map gets a detector's or a classifier's preprocessing if it is one.
std::shared_ptr<Executor> open_with_stage(const ModelFile& source, const EngineOptions& options, bool is_map) {
  BuildJob job = job_to_run(source, options);
  if (options.allow_rebuild) build_again_if_unprepared(job);
  job.request.add_stages = [&choices = options.stages, notice = job.request.environment.notice,
                            is_map](Graphs& graphs) {
    if (!is_map && add_stages_if_detector(graphs, choices, notice)) return;
    if (!is_map && is_classifier(signature_of(graphs.programs.front().graph))) {
      add_classifier_stage(graphs, choices.image, notice);
    } else {
      add_whole_image_stage(graphs, choices.image, notice);
    }
  };
  return with_widening(open_executor(job.file, job.request), job, options);
}

/// The images of a detector's calls, which it takes for the frames of one video.
struct TrackedCalls {
  explicit TrackedCalls(float confidence) : trackers(confidence) {}
  std::mutex mutex;
  SourceTrackers trackers;
};

/// A pipeline, and how to read its results.
class ImageModel {
 public:
  static ImageModel classifier(const ModelFile& source, const EngineOptions& options, int top) {
    const ImageOptions& choices = options.stages.image;
    BuildJob job = job_to_run(source, options);
    BuildRequest& request = job.request;
    std::optional<ClassifierSettings> settings;
    request.add_stages = [&](Graphs& graphs) {
      settings = add_classifier_stage(graphs, choices, request.environment.notice);
    };
    const std::shared_ptr<Executor> executor = with_widening(open_executor(job.file, request), job, options);
    if (!settings) settings = classifier_settings(job.file, *executor, choices);
    announce_defaults(settings->preprocessing, options);
    ImageModel model(executor, options, {}, settings->preprocessing, settings->labels);
    model.scores_ = scores_output(executor->signature()).name;
    model.top_ = top;
    model.softmax_ = settings->softmax;
    return model;
  }

  /// `second` may be null, and otherwise must outlive it.
  static ImageModel detector(const ModelFile& source, const EngineOptions& options, bool tracks, ImageModel* second) {
    const DetectorChoices& choices = options.stages;
    BuildJob job = job_to_run(source, options);
    BuildRequest& request = job.request;
    std::optional<DetectorSetup> setup;
    request.add_stages = [&](Graphs& graphs) {
      setup = add_detector_stages(graphs, choices, request.environment.notice);
    };
    const std::shared_ptr<Executor> executor = with_widening(open_executor(job.file, request), job, options);
    if (!setup) setup = detector_setup(*executor, choices);
    const PipelineOptions pipeline_options = {
        .keep_pixels = second != nullptr,
        .decode_inputs = decode_inputs(tracks ? with_weak_detections(setup->settings) : setup->settings)};
    ImageModel model(executor, options, pipeline_options, setup->preprocessing, setup->labels);
    if (second != nullptr && second->gpu_ != model.gpu_)
      fail(ErrorCode::kInvalidArgument, "the second model is on another device than the detector. Give both the same");
    model.detector_ = setup->settings;
    model.second_ = second;
    if (tracks) model.calls_ = std::make_unique<TrackedCalls>(setup->settings.confidence());
    return model;
  }

  static ImageModel mapper(const ModelFile& source, const EngineOptions& options, bool is_depth,
                           const std::string& output) {
    const std::shared_ptr<Executor> executor = open_with_stage(source, options, /*is_map=*/true);
    const ImageSetup setup =
        map_setup(*executor, options.stages.image, is_depth ? MapKind::kDepth : MapKind::kClasses, output);
    announce_defaults(setup.preprocessing, options);
    ImageModel model(executor, options, {.decode = map_decoder(setup.head, {executor})}, setup.preprocessing,
                     setup.labels);
    model.map_ = setup.head;
    return model;
  }

  /// Gives the network's own outputs.
  static ImageModel plain(const ModelFile& source, const EngineOptions& options) {
    const std::shared_ptr<Executor> executor = open_with_stage(source, options, /*is_map=*/false);
    const ImageSetup setup = image_setup(*executor, options.stages.image);
    announce_defaults(setup.preprocessing, options);
    return {executor, options, {.raw_outputs = true}, setup.preprocessing, setup.labels};
  }

  const std::vector<std::string>& labels() const { return labels_; }
  std::optional<int> gpu() const { return gpu_; }

  /// Each image is a path, or the name of a format and a list of planes.
  nb::list run(const nb::list& images) {
    using Planes = std::vector<nb::ndarray<nb::ro>>;
    std::vector<Planes> arrays;
    std::vector<Frame> frames;
    for (const nb::handle image : images) {
      if (Path path; nb::try_cast(image, path)) {
        frames.push_back({.source = path.text});
        continue;
      }
      const auto layout = nb::cast<std::string>(image[0]);
      const Planes& planes = arrays.emplace_back(nb::cast<Planes>(image[1]));
      frames.push_back(layout.starts_with("bt") ? nv12_frame_of(planes, layout == "bt709")
                                                : frame_of(planes.at(0), layout == "bgr"));
    }
    std::vector<FrameResult> results;
    std::vector<Findings> findings;
    {
      const WithoutGil unlocked;
      results = run_frames(frames);
      if (detector_) findings = find_in(results);
    }
    nb::list found;
    for (size_t i = 0; i < results.size(); ++i) found.append(detector_ ? read(findings[i]) : read(results[i]));
    return found;
  }

  /// Calls `receive(source, index, seconds, result, pixels)` for each frame, until they end or `should_stop()`. Calls
  /// `report(code, message)` for an input that fails, and with a code of zero for a notice.
  void process(const std::vector<Path>& inputs, const ReadOptions& wanted, const nb::callable& receive,
               const nb::callable& report, const nb::callable& should_stop) {
    std::vector<std::string> paths;
    paths.reserve(inputs.size());
    for (const Path& input : inputs) paths.push_back(input.text);
    const auto tell = [&](int code, std::string_view message) {
      const nb::gil_scoped_acquire lock;
      report(code, nb::bytes(message.data(), message.size()));
    };
    const auto hand_over = [&](const auto& done) {
      const Frame& frame = done.frame;
      const std::optional<GpuPixels> kept =
          wanted.keep_frames && gpu_ ? std::optional(on_gpu(frame, *gpu_, *uploads_)) : std::nullopt;
      const nb::gil_scoped_acquire lock;
      receive(Path{frame.source}, frame.index, frame.time_seconds, read(done),
              kept                 ? nb::cast(*kept)
              : wanted.keep_frames ? host_array_of(frame)
                                   : nb::none());
    };
    const WithoutGil unlocked;
    CropQueue queue(second_ != nullptr ? &second_->pipeline_ : nullptr, hand_over);
    SourceTrackers trackers(detector_ ? detector_->confidence() : 0, wanted.every);
    const auto result = [&](FrameResult& done) {
      if (!detector_) return hand_over(done);
      std::vector<Detection> detections = read_detections(*detector_, done);
      if (calls_) trackers.update(done.frame, detections);
      queue.add(std::move(done.frame), std::move(detections));
    };
    bool has_stopped = false;
    const auto stops = [&] {
      queue.poll();
      const nb::gil_scoped_acquire lock;
      return has_stopped = nb::cast<bool>(should_stop());
    };
    ReadOptions reading = wanted;
    reading.keep_frames |= second_ != nullptr;
    pipeline_.process(paths,
                      {.result = result,
                       .failure = [&](const Error& error) { tell(static_cast<int>(error.code()), error.what()); },
                       .should_stop = stops,
                       .notice = [&](std::string_view message) { tell(0, message); },
                       .video_ended = [&](int64_t input) { trackers.end_video(input); }},
                      reading);
    if (!has_stopped) queue.finish();
  }

 private:
  ImageModel(const std::shared_ptr<Executor>& executor, const EngineOptions& options, PipelineOptions choices,
             const Preprocessing& preprocessing, std::vector<std::string> labels)
      : pipeline_(make_pipeline({executor}, within_limit(*executor, options, std::move(choices)), preprocessing)),
        labels_(std::move(labels)),
        gpu_(executor->engine() != nullptr ? std::optional(executor->engine()->device()) : std::nullopt),
        uploads_(std::make_shared<DevicePool>(gpu_.value_or(0))) {}

  /// Each stream has contexts of its own, and so does the path for one frame.
  static PipelineOptions within_limit(const Executor& executor, const EngineOptions& options, PipelineOptions choices) {
    if (executor.engine() == nullptr || !options.max_scratch_bytes) return choices;
    size_t each = 1;
    for (const std::string& program : executor.engine()->programs()) each += executor.engine()->scratch_bytes(program);
    check_scratch(2 * each, options);
    choices.streams = static_cast<int>(std::min<size_t>(choices.streams, *options.max_scratch_bytes / each - 1));
    return choices;
  }

  std::vector<FrameResult> run_frames(const std::vector<Frame>& frames) {
    const auto is_file = [](const Frame& frame) { return frame.width == 0; };
    if (frames.size() == 1 && !is_file(frames.front())) return {pipeline_.run(frames.front())};
    std::vector<std::future<FrameResult>> futures;
    futures.reserve(frames.size());
    try {
      for (const Frame& frame : frames)
        futures.push_back(is_file(frame) ? pipeline_.submit_file(frame.source) : pipeline_.submit(frame));
    } catch (...) {
      for (const auto& future : futures) future.wait();
      throw;
    }
    // No error may leave while the pipeline still reads the caller's pixels.
    for (const auto& future : futures) future.wait();
    std::vector<FrameResult> results;
    results.reserve(futures.size());
    for (auto& future : futures) results.push_back(future.get());
    return results;
  }

  std::vector<Findings> find_in(const std::vector<FrameResult>& results) {
    std::vector<Findings> all;
    CropQueue queue(second_ != nullptr ? &second_->pipeline_ : nullptr,
                    [&](Findings& findings) { all.push_back(std::move(findings)); });
    for (const FrameResult& result : results) {
      std::vector<Detection> detections = read_detections(detector_.value(), result);
      if (calls_) {
        const std::scoped_lock lock(calls_->mutex);
        calls_->trackers.update(result.frame, detections);
      }
      queue.add(result.frame, std::move(detections));
    }
    queue.finish();
    return all;
  }

  nb::object read(const Findings& findings) const {
    nb::list found;
    for (size_t i = 0; i < findings.detections.size(); ++i) {
      const bool has_crop = second_ != nullptr && findings.crops[i];
      found.append(to_python(findings.detections[i], has_crop ? second_->read(*findings.crops[i]) : nb::none()));
    }
    return found;
  }

  /// Of any model but a detector.
  nb::object read(const FrameResult& result) const {
    if (map_) {
      check_map(*map_, result);
      return to_numpy(map_in(result));
    }
    if (scores_.empty()) {
      nb::dict outputs;
      for (const auto& [name, tensor] : result.outputs)
        outputs[nb::cast(name)] = to_numpy(tensor.dtype() == DType::kBF16 ? convert(tensor, DType::kF32) : tensor);
      return nb::make_tuple(outputs, result.to_source.m);
    }
    nb::list found;
    for (const Prediction& best : top_classes(to_doubles(result.outputs.at(scores_)), top_, softmax_))
      found.append(nb::make_tuple(best.index, best.score));
    if (found.size() == 0)
      fail(ErrorCode::kInvalidArgument,
           "the scores are not finite. Check the preprocessing, or try the precision fp32.");
    return found;
  }

  Pipeline pipeline_;
  std::vector<std::string> labels_;
  std::optional<int> gpu_;
  std::shared_ptr<DevicePool> uploads_;  ///< For frames that are wanted on the GPU and were decoded on the host.
  std::optional<DetectorSettings> detector_;
  ImageModel* second_ = nullptr;
  std::unique_ptr<TrackedCalls> calls_;  ///< If it tracks.
  std::optional<MapHead> map_;
  std::string scores_;  ///< A classifier's output.
  bool softmax_ = true;
  int top_ = 0;
};

std::vector<int64_t> track(Tracker& tracker, const std::vector<std::array<float, 4>>& boxes,
                           const std::vector<float>& scores, const std::vector<int>& classes, double frames) {
  if (scores.size() != boxes.size() || classes.size() != boxes.size()) {
    fail(ErrorCode::kInvalidArgument, "there are {} boxes, {} scores and {} classes. Give as many of each",
         boxes.size(), scores.size(), classes.size());
  }
  std::vector<Detection> detections(boxes.size());
  for (size_t i = 0; i < boxes.size(); ++i) detections[i] = {boxes[i], scores[i], classes[i]};
  tracker.update(detections, frames);
  std::vector<int64_t> tracks(boxes.size());
  std::ranges::transform(detections, tracks.begin(), [](const Detection& found) { return found.track.value_or(0); });
  return tracks;
}

}  // namespace

void bind_images(nb::module_& module) {
  bind_frames(module);
  nb::class_<ReadOptions>(module, "ReadOptions")
      .def("__init__",
           [](ReadOptions* place, bool live, int every, int parallel, std::string_view decoder, bool pixels) {
             constexpr std::array<std::string_view, 3> kDecoders = {"auto", "cpu", "gpu"};
             new (place)
                 ReadOptions{live, every, parallel, choice_named<VideoDecoding>("decoder", decoder, kDecoders), pixels};
           });
  nb::class_<Tracker>(module, "Tracker")
      .def("__init__",
           [](Tracker* place, float confidence, double patience) { new (place) Tracker({confidence, patience}); })
      .def("update", track);
  nb::class_<ImageModel>(module, "ImageModel")
      .def_static("classifier", &ImageModel::classifier, ReleasesGil())
      .def_static("detector", &ImageModel::detector, "source"_a, "options"_a, "tracks"_a, "second"_a.none(),
                  ReleasesGil())
      .def_static("mapper", &ImageModel::mapper, ReleasesGil())
      .def_static("plain", &ImageModel::plain, ReleasesGil())
      .def_prop_ro("labels", &ImageModel::labels)
      .def_prop_ro("gpu", &ImageModel::gpu)
      .def("run", &ImageModel::run)
      .def("process", &ImageModel::process);
  module.def(
      "wait_for_stream",
      [](int gpu, uintptr_t stream) {
        const DeviceScope scope(gpu);
        TENON_CUDA(cuStreamSynchronize, reinterpret_cast<CUstream>(stream));
      },
      ReleasesGil());
  module.def("read_labels", [](const Path& path) { return read_labels(path.text); });
}

}  // namespace tenon::python
