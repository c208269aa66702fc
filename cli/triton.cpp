#include <algorithm>
#include <filesystem>

#include "console.h"
#include "json.h"
#include "options.h"
#include "triton/repository.h"

namespace tenon::cli {
namespace {

constexpr int kMostServedBatch = 1 << 16;
constexpr int kMostInstances = 32;

std::string as_shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./=:+").find(static_cast<char>(c)) != std::string::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : printable(word)) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

int lay_out_repository(const Arguments& arguments) {
  if (!arguments.has("--output")) wrong_usage("say where the repository goes with -o REPOSITORY");
  const EngineOptions options = build_flags_from(arguments);
  const std::string source = *arguments.get("FILE");
  triton::Deployment deployment = {*arguments.get("--output"),
                                   arguments.get("--name").value_or(std::filesystem::path(source).stem())};
  if (arguments.has("--max-batch")) deployment.max_batch = count_from(arguments, "--max-batch", 0, kMostServedBatch);
  if (arguments.has("--instances")) deployment.instances = count_from(arguments, "--instances", 0, kMostInstances);
  const std::vector<std::string> command = triton::serving_command(deployment.repository);
  const triton::Deployed deployed = triton::add_to_repository(ModelFile::open(source), options, deployment);
  if (const std::string& why = deployed.interface.why_no_batches; !why.empty())
    notice(format("requests will not be joined into batches: {}. If they may be, give --max-batch.", why));
  if (!arguments.has("--json")) {
    notice(format("{} is version {} of the model {}. This serves it:", quote(deployed.path), deployed.version,
                  quote(deployment.name)));
    print_line(join(command, " ", as_shell_word));
    if (!command.front().starts_with('/'))
      notice("if you have no tritonserver, `pip install --no-deps nvidia-pytriton` brings one.");
    return kDone;
  }
  print_line(Json::object({{"name", deployment.name},
                           {"version", deployed.version},
                           {"file", deployed.path},
                           {"max_batch", deployed.interface.max_batch},
                           {"command", Json::array(command, [](const std::string& word) { return Json(word); })}})
                 .text());
  return kDone;
}

}  // namespace

Command triton_command() {
  return {
      "triton",
      "Put a model into a Triton repository, and print the command that serves it",
      {{file_option(),
        {"-o,--output", "REPOSITORY", "The repository's folder. A model that is there gets a new version"},
        {"--name", "NAME", "What clients call the model (default: the file's name)"},
        {"--max-batch", "N", "Join requests up to this batch (default: where that is safe, the range's most, or 32)"},
        {"--instances", "N", "The batches that may run at once on each device (default: 2 on a GPU, 1 on the CPU)"},
        json_option()},
       build_options({"--device", "--precision", "--calibration", "--samples", "--calibration-cache", "--timing-only",
                      "--layer-precision", "--no-check", "--shape", "--max-size", "--plugin", "--input-type",
                      "--output-type", "--kernels"})},
      lay_out_repository};
}

}  // namespace tenon::cli
