#include <sys/stat.h>

#include "console.h"
#include "detect_options.h"
#include "driver/device.h"
#include "json.h"
#include "options.h"
#include "pipeline/stopwatch.h"
#include "tasks/usual_stages.h"

namespace tenon::cli {
namespace {

void report(const Arguments& arguments, const std::string& path, const std::vector<Plan>& plans, double seconds) {
  struct stat status{};
  const int64_t size_bytes = stat(path.c_str(), &status) == 0 ? status.st_size : 0;
  const auto kernels = [](const Plan& plan) { return plan.programs.front().steps.size(); };
  if (!arguments.has("--json")) {
    print_line(format("Built {} in {:.1f} s: {}, {}", printable(path), seconds,
                      format_bytes(static_cast<double>(size_bytes)), join(plans, ", ", [&](const Plan& plan) {
                        return format("{} for {}", number_of(kernels(plan), "kernel"), plan.arch);
                      })));
    return;
  }
  const auto plan_json = [&](const Plan& plan) {
    return Json::object({{"arch", plan.arch}, {"kernels", kernels(plan)}});
  };
  print_line(Json::object({{"engine", path},
                           {"seconds", seconds},
                           {"size_bytes", size_bytes},
                           {"kernels", kernels(plans.front())},
                           {"plans", Json::array(plans, plan_json)}})
                 .text());
}

void require_target(const Arguments& arguments, const BuildEnvironment& environment) {
  if (environment.device || !environment.architectures.empty()) return;
  fail(ErrorCode::kNoDevice,
       "there is no GPU to build for. Name the GPUs that will run the engine, as in --arch sm_80,sm_90a, or give the "
       "model itself to `tenon run`, which works on the CPU.\n{}",
       arguments.has("--device") ? "" : why_no_gpu());
}

int build(const Arguments& arguments) {
  const Stopwatch watch;
  if (!arguments.has("--output")) wrong_usage("say where the engine goes with -o ENGINE");
  check_values(arguments);
  DetectorChoices detector = detector_choices(arguments);
  const std::string path = *arguments.get("--output");
  const ModelFile given = ModelFile::open(*arguments.get("MODEL"));
  check_not_an_input(path, arguments, given);
  detector.image = image_options_from(arguments);

  BuildRequest request = build_request(arguments, given);
  request.add_stages = [&](Graphs& graphs) {
    // Checked only now, so that a fault in the model is found on any machine.
    require_target(arguments, request.environment);
    add_usual_stages(graphs, detector, notice);
  };
  // Opened first, so that a path that cannot be written costs no build.
  AtomicFile output(path);
  if (arguments.has("--calibration")) require_target(arguments, request.environment);
  const ModelFile file = prepared_model(arguments, given);
  EngineContents contents = build_engine(file, request);
  if (!arguments.has("--strip")) contents.source = file.source();
  write_engine(contents, output);
  output.commit();
  report(arguments, path, contents.plans, watch.seconds());
  return kDone;
}

}  // namespace

Command build_command() {
  return {"build",
          "Compile a model into an engine",
          {{{"MODEL", "MODEL", "An ONNX model, or an engine to build again from the model inside it"},
            {"-o,--output", "ENGINE", "Where the engine goes"},
            json_option()},
           build_options(),
           image_options(),
           detector_options()},
          build};
}

}  // namespace tenon::cli
