// Compiles ONNX models, and runs a model or an engine on whatever the machine has. Failures are thrown as tenon::Error.
// Nothing is printed.
#pragma once

#include <functional>
#include <optional>

#include "tenon/detect.h"
#include "tenon/model.h"
#include "tenon/runtime.h"

namespace tenon {

/// Text is spelt as on the command line, and what is left empty has the same default.
struct CompileOptions {
  // What decides an engine's results. An engine keeps those it was built with, unless `build_engine` is given others.
  std::string precision;
  /// Patterns of names and their precisions. The last that matches decides.
  std::vector<std::pair<std::string, std::string>> layer_precisions;
  std::map<std::string, std::string> shapes;  ///< By input: "8x3x224x224", or "1..8..64x3x224x224" for a range.
  /// By name, or under "" for all that hold floats: kU8, kF16, kBF16 or kF32 in place of the model's type.
  std::map<std::string, DType> input_types;
  std::map<std::string, DType> output_types;
  std::string kernels;

  // For a classifier or a detector, and its pipeline.
  /// Such as {"mean", "0.5,0.5,0.5"}: resize, crop, interpolation, fit, antialias, fill, channel_order, scale, mean,
  /// std, softmax, task, layout and keypoints.
  std::map<std::string, std::string> image_settings;
  std::vector<std::string> preprocess_files;
  std::vector<std::string> labels;

  // For `build_engine` alone.
  std::vector<std::string> architectures;
  bool strip = false;

  /// "cpu", "cuda:N", a UUID or a PCI address. By default the first GPU, or the CPU if there is none.
  std::string device;
  bool allow_cpu = true;      ///< Without it, a machine with no GPU throws kNoDevice.
  bool allow_rebuild = true;  ///< Without it, no plan for the GPU throws kNoPlan, and an overflow kOverflow.
  /// For all of a session's contexts together; calls wait for one rather than pass it. A network that needs more for
  /// one context throws kOutOfMemory, when it is built or opened.
  std::optional<size_t> max_scratch_bytes;
  std::optional<std::string> cache_folder;  ///< Of compiled kernels and timings. Empty for no cache.
  bool read_only_cache = false;
  /// Hears notices, such as that an engine is being rebuilt, from any thread but one at a time. A session keeps it.
  std::function<void(std::string_view message)> log;

  /// Custom operators: "op.cu", "OPERATOR=graph.onnx", or an ONNX file of functions.
  std::vector<std::string> plugins;

  // Where int8 and fp8 get their scales, if the model has no Q/DQ nodes.
  std::string calibration;        ///< Samples: a folder of images or of .npz files, or one such file.
  std::optional<int> samples;     ///< The most to take from there.
  std::string calibration_cache;  ///< TensorRT's.
  /// Makes the scales up, so that the speed is right and the results are wrong. Without it, a model or an engine with
  /// such scales is refused.
  bool timing_only = false;

  // The defaults that a detector's engine saves.
  DetectOptions detection;
  std::vector<std::string> classes;  ///< Names or numbers, in place of `detection.classes`.

  /// Gives kernels line information, and writes their sources there.
  std::string line_info_folder;

  /// A build runs probes beside exact fp32, and keeps the layers that would spoil them in fp32.
  bool check = true;
  TensorMap check_inputs;  ///< The probes. By default they are calibration samples, or else seeded.

  /// The bounds of sizes that come from data, where the model sets none: by node, or under "" for all others. A session
  /// of a model needs none, and grows those that it was not given.
  std::map<std::string, int64_t> max_sizes;

  /// Without it, a model file that holds CUDA source is refused. Such a file is as powerful as a program.
  bool trust_plugins = false;
};

/// Does what `tenon build` does. The source is an ONNX model or an engine. The file is written whole or not at all.
TENON_API void build_engine(const std::string& source_path, const std::string& engine_path,
                            const CompileOptions& options = {});
TENON_API void build_engine(const OnnxModel& model, const std::string& engine_path, const CompileOptions& options = {});

/// A network that is ready to run, on a GPU or on the CPU. Copies share it, and any number of threads may use it at
/// once: calls that overlap get a context each.
///
/// A model that leaves sizes open, and is given no `shapes`, is built again whenever a call brings sizes that it was
/// not built for. `log` hears of it, and other calls go on meanwhile. The members below describe the newest build.
class TENON_API Session {
 public:
  /// The file is an ONNX model, which is compiled, or an engine, which is rebuilt if no plan of it fits the GPU.
  static Session open(const std::string& path, const CompileOptions& options = {});
  static Session open(const OnnxModel& model, const CompileOptions& options = {});

  std::vector<PortInfo> inputs() const;
  std::vector<PortInfo> outputs() const;
  /// For your own streams and buffers, or a pipeline. Empty on the CPU. It lives as long as the session.
  const std::optional<Engine>& engine() const;

  /// Waits for the outputs, which share memory with nothing. Throws for a fault that a sparse network reports.
  TensorMap run(const TensorMap& inputs) const;
  /// Writes it as an engine. That of a model opened on the CPU has no plan, and is compiled where it is next opened.
  void save(const std::string& engine_path) const;

  struct State;

 private:
  friend struct SessionAccess;
  explicit Session(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

}  // namespace tenon
