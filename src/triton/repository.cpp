#include "triton/repository.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "api/scales.h"
#include "base/arithmetic.h"
#include "edit/files.h"
#include "io/json.h"
#include "io/text.h"
#include "onnx/notes.h"
#include "pipeline/output_paths.h"
#include "platform/files.h"
#include "triton/config.h"
#include "triton/served_model.h"

namespace tenon::triton {
namespace {

namespace fs = std::filesystem;

/// What Ultralytics' client needs of a model's metadata.
constexpr std::array<std::string_view, 10> kClientKeys = {"task",     "names",     "imgsz", "stride",  "batch",
                                                          "channels", "kpt_shape", "args",  "end2end", "kpt_names"};

/// As a string in protobuf's text format.
std::string in_quotes(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    quoted +=
        byte < 0x20 || byte == 0x7f ? format("\\{:03o}", byte) : format("{}{}", c == '"' || c == '\\' ? "\\" : "", c);
  }
  return quoted + '"';
}

/// A JSON object of strings, which is also the Python literal that the client reads. Empty for any other model.
std::string client_metadata(const ModelFile& file) {
  if (file.engine && !file.engine->has_source()) return "";
  std::map<std::string, std::string> metadata = onnx::load_model(file.source()).metadata;
  std::erase_if(metadata, [](const auto& entry) { return std::ranges::count(kClientKeys, entry.first) == 0; });
  return metadata.contains("names") ? dump_json(metadata) : "";
}

std::string config_text(const BuildJob& job, const EngineOptions& options, const Deployment& deployment) {
  std::string text =
      "# Tenon fills in the inputs, the outputs and dynamic batching when the server loads the model.\n"
      "backend: \"tenon\"\n";
  if (deployment.max_batch) text += format("max_batch_size: {}\n", *deployment.max_batch);
  std::vector<std::string> group;
  if (deployment.instances) group.push_back(format("count: {}", *deployment.instances));
  if (const std::optional<int> gpu = job.request.environment.device; !options.device.empty())
    group.push_back(gpu ? format("kind: KIND_GPU, gpus: [{}]", *gpu) : "kind: KIND_CPU");
  if (!group.empty()) text += format("instance_group [{{ {} }}]\n", join(group, ", "));

  TextOptions parameters = job.file.model ? write_text_options(job.request.options) : TextOptions();
  if (!options.check.why_not.empty()) parameters["check"] = "off";
  if (options.scales.timing_only) parameters["timing_only"] = "on";
  if (std::string metadata = client_metadata(job.file); !metadata.empty())
    parameters[std::string(kMetadataParameter)] = std::move(metadata);
  for (const auto& [name, value] : parameters)
    text += format("parameters {{ key: \"{}\" value: {{ string_value: {} }} }}\n", name, in_quotes(value));
  return text;
}

int64_t next_version(const fs::path& folder) {
  int64_t last = 0;
  for (const std::string& path : platform::entries_in(folder))
    last = std::max(last, parse_integer(platform::file_name(path)).value_or(0));
  return checked_add(last, 1);
}

void write_whole(const fs::path& path, std::span<const std::byte> bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

/// The folders in which pip, CMake or the build would have put Tenon's libraries, given the program's place.
std::vector<fs::path> package_folders() {
  const fs::path beside = fs::path(platform::real_path("/proc/self/exe")).parent_path();
  std::vector<fs::path> folders = {beside / "python"};
  for (const char* libraries : {"lib", "lib64"}) {
    for (const std::string& python : platform::entries_in(beside.parent_path() / libraries, "python3"))
      for (const char* packages : {"site-packages", "dist-packages"}) folders.push_back(fs::path(python) / packages);
    folders.push_back(beside.parent_path() / libraries);
  }
  return folders;
}

}  // namespace

Deployed add_to_repository(const ModelFile& file, const EngineOptions& options, const Deployment& deployment) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  if (deployment.name.empty() || deployment.name.starts_with('.') || !std::ranges::all_of(deployment.name, is_plain))
    wrong_options(
        "a model's name is part of its address, so {} will not do. Give --name of letters, digits, '_', '-' and '.'",
        quote(deployment.name));
  check_scales_are_real(file, options);
  refuse_settled_options(file, options);
  const BuildJob job = job_to_build(file, options);
  Deployed deployed = {.interface = describe_interface(job, deployment.max_batch)};
  nlohmann::json trial;
  complete_config(trial, deployed.interface);

  const fs::path folder = fs::path(deployment.repository) / deployment.name, config = folder / "config.pbtxt";
  const std::string text = config_text(job, options, deployment);
  if (platform::exists(config) && read_file(config, "configuration").text() != text) {
    fail(ErrorCode::kInvalidArgument,
         "{} is there with other contents, and all versions of a model share it. Give the options that made it, or "
         "another --name, or remove it",
         quote(config.string()));
  }
  // A server that polls must never see half a version.
  deployed.version = next_version(folder);
  const fs::path unfinished = folder / format(".{}", deployed.version),
                 finished = folder / std::to_string(deployed.version);
  const std::string_view name = job.file.engine ? kEngineFileName : kModelFileName;
  make_output_folder(unfinished);
  try {
    if (job.file.engine)
      write_whole(unfinished / name, job.file.engine->bytes().span());
    else
      edit::save_model(onnx::load_model(onnx::without_notes(*job.file.model)), unfinished / name);
    if (!platform::exists(config)) write_whole(config, std::as_bytes(std::span(text)));
    fs::rename(unfinished, finished);
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove_all(unfinished, ignored);
    throw;
  }
  deployed.path = finished / name;
  return deployed;
}

std::vector<std::string> serving_command(const std::string& repository) {
  for (const fs::path& packages : package_folders()) {
    const fs::path backends = packages / "tenon" / "backends";
    if (!platform::exists(backends / "tenon" / "libtriton_tenon.so")) continue;
    const fs::path from_pip = packages / "pytriton" / "tritonserver" / "bin" / "tritonserver";
    return {platform::exists(from_pip) ? from_pip.string() : "tritonserver",
            "--model-repository=" + fs::absolute(repository).lexically_normal().string(),
            "--backend-directory=" + backends.string(),
            "--http-address=127.0.0.1",
            "--grpc-address=127.0.0.1",
            "--metrics-address=127.0.0.1",
            "--allow-gpu-metrics=false"};
  }
  fail(ErrorCode::kIo,
       "Tenon's backend for Triton, libtriton_tenon.so, was not installed with this program. Use the "
       "program that `make`, `cmake --install` or pip made");
}

}  // namespace tenon::triton
