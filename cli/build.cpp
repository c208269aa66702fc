#include <sys/stat.h>

#include "console.h"
#include "detect_options.h"
#include "json.h"
#include "options.h"
#include "pipeline/stopwatch.h"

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

int build(const Arguments& arguments) {
  const Stopwatch watch;
  if (!arguments.has("--output")) wrong_usage("say where the engine goes with -o ENGINE");
  check_values(arguments);
  EngineOptions options = options_from(arguments);
  const std::string path = *arguments.get("--output");
  const ModelFile file = ModelFile::open(*arguments.get("MODEL"));
  check_not_an_input(path, arguments, file);
  if (TensorMap inputs = read_inputs(arguments); !inputs.empty()) options.check.probes = {std::move(inputs)};
  const std::vector<Plan> plans = build_engine_file(file, path, options);
  report(arguments, path, plans, watch.seconds());
  return kDone;
}

}  // namespace

Command build_command() {
  return {"build",
          "Compile a model into an engine",
          {{{"MODEL", "MODEL", "An ONNX model, or an engine to build again from the model inside it"},
            {"-o,--output", "ENGINE", "Where the engine goes"},
            json_option()},
           in_group("Probes for the check of the precision (default: calibration samples, or else seeded)",
                    input_options()),
           build_options(),
           image_options(),
           detector_options()},
          build};
}

}  // namespace tenon::cli
