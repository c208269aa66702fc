// Classifiers and detectors. Results leave as plain tuples, which tenon._images names.
#include "images.h"

#include <nanobind/stl/array.h>

#include <algorithm>
#include <limits>

#include "api/job.h"
#include "api/widening.h"
#include "base/tensor.h"
#include "driver/api.h"
#include "perception/classify.h"
#include "perception/labels.h"
#include "pipeline/detection/rows.h"
#include "pipeline/pipeline.h"

namespace tenon::python {
namespace {

nb::object to_python(const Mask& mask) {
  Tensor pixels(DType::kBool, {mask.height, mask.width});
  std::ranges::copy(mask.pixels, pixels.elements<uint8_t>().begin());
  return nb::make_tuple(mask.left, mask.top, to_numpy(pixels));
}

nb::tuple to_python(const Detection& found) {
  nb::list keypoints;
  for (const Keypoint& point : found.keypoints) keypoints.append(nb::make_tuple(point.x, point.y, point.score));
  nb::object oriented = nb::none();
  if (const auto& box = found.oriented) oriented = nb::make_tuple(box->x, box->y, box->width, box->height, box->angle);
  return nb::make_tuple(found.class_index, found.score, found.box, keypoints, oriented,
                        found.mask ? to_python(*found.mask) : nb::none());
}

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
    if (const std::string defaults = describe_defaults(settings->preprocessing); !defaults.empty())
      request.environment.notice(defaults);
    ImageModel model(executor, options, {}, settings->preprocessing, settings->labels);
    model.scores_ = scores_output(executor->signature()).name;
    model.top_ = top;
    model.softmax_ = settings->softmax;
    return model;
  }

  static ImageModel detector(const ModelFile& source, const EngineOptions& options) {
    const DetectorChoices& choices = options.stages;
    BuildJob job = job_to_run(source, options);
    BuildRequest& request = job.request;
    std::optional<DetectorSetup> setup;
    request.add_stages = [&](Graphs& graphs) {
      setup = add_detector_stages(graphs, choices, request.environment.notice);
    };
    const std::shared_ptr<Executor> executor = with_widening(open_executor(job.file, request), job, options);
    if (!setup) setup = detector_setup(*executor, choices);
    ImageModel model(executor, options, {.decode_inputs = decode_inputs(setup->settings)}, setup->preprocessing,
                     setup->labels);
    model.detector_ = setup->settings;
    return model;
  }

  const std::vector<std::string>& labels() const { return labels_; }
  std::optional<int> gpu() const { return gpu_; }

  /// Each image is a path, or a dense array that `frame_of` takes.
  nb::list run(const nb::list& images, bool is_bgr) {
    std::vector<nb::ndarray<nb::ro>> arrays;
    std::vector<Frame> frames;
    for (const nb::handle image : images) {
      Path path;
      frames.push_back(nb::try_cast(image, path)
                           ? Frame{.source = path.text}
                           : frame_of(arrays.emplace_back(nb::cast<nb::ndarray<nb::ro>>(image)), is_bgr));
    }
    std::vector<FrameResult> results;
    {
      const WithoutGil unlocked;
      results = run_frames(frames);
    }
    nb::list found;
    for (const FrameResult& result : results) found.append(read(result));
    return found;
  }

  /// Calls `receive(source, index, seconds, result)` for each frame, until they end or `should_stop()`. Calls
  /// `report(code, message)` for an input that fails, and with a code of zero for a notice.
  void process(const std::vector<Path>& inputs, const nb::callable& receive, const nb::callable& report,
               const nb::callable& should_stop) {
    std::vector<std::string> paths;
    paths.reserve(inputs.size());
    for (const Path& input : inputs) paths.push_back(input.text);
    const auto result = [&](const FrameResult& done) {
      if (done.status != FrameStatus::kDone) return;
      const nb::gil_scoped_acquire lock;
      receive(Path{done.frame.source}, done.frame.index, done.frame.time_seconds, read(done));
    };
    const auto stops = [&] {
      const nb::gil_scoped_acquire lock;
      return nb::cast<bool>(should_stop());
    };
    const auto tell = [&](int code, std::string_view message) {
      const nb::gil_scoped_acquire lock;
      report(code, nb::bytes(message.data(), message.size()));
    };
    const WithoutGil unlocked;
    pipeline_.process(paths,
                      {.result = result,
                       .failure = [&](const Error& error) { tell(static_cast<int>(error.code()), error.what()); },
                       .should_stop = stops,
                       .notice = [&](std::string_view message) { tell(0, message); }});
  }

 private:
  ImageModel(const std::shared_ptr<Executor>& executor, const EngineOptions& options, PipelineOptions choices,
             const Preprocessing& preprocessing, std::vector<std::string> labels)
      : pipeline_(make_pipeline({executor}, within_limit(*executor, options, std::move(choices)), preprocessing)),
        labels_(std::move(labels)),
        gpu_(executor->engine() != nullptr ? std::optional(executor->engine()->device()) : std::nullopt) {}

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

  nb::list read(const FrameResult& result) const {
    nb::list found;
    if (detector_) {
      for (const Detection& detection : read_detections(*detector_, result)) found.append(to_python(detection));
      return found;
    }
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
  std::optional<DetectorSettings> detector_;
  std::string scores_;  ///< A classifier's output.
  bool softmax_ = true;
  int top_ = 0;
};

}  // namespace

Frame frame_of(const nb::ndarray<nb::ro>& array, bool is_bgr) {
  const bool is_gray = array.ndim() == 2;
  TENON_ASSERT(array.dtype() == nb::dtype<uint8_t>() && (is_gray || (array.ndim() == 3 && array.shape(2) == 3)));
  const auto side = [&](int axis) {
    return static_cast<int>(std::min<size_t>(array.shape(axis), std::numeric_limits<int>::max()));
  };
  const bool on_gpu =
      array.device_type() == nb::device::cuda::value || array.device_type() == nb::device::cuda_managed::value;
  return {.pixels = static_cast<const uint8_t*>(array.data()),
          .width = side(1),
          .height = side(0),
          .format = is_gray  ? PixelFormat::kGray
                    : is_bgr ? PixelFormat::kBgr
                             : PixelFormat::kRgb,
          .memory = on_gpu ? FrameMemory::kDevice : FrameMemory::kHost,
          .device = array.device_id()};
}

void bind_images(nb::module_& module) {
  nb::class_<ImageModel>(module, "ImageModel")
      .def_static("classifier", &ImageModel::classifier, ReleasesGil())
      .def_static("detector", &ImageModel::detector, ReleasesGil())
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
