#include "triton/served_model.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "api/scales.h"
#include "driver/device.h"
#include "io/json.h"
#include "triton/config.h"
#include "triton/server.h"

namespace tenon::triton {
namespace {

struct MessageDeleter {
  void operator()(Message* message) const { log_failure(TRITONSERVER_MessageDelete(message)); }
};

nlohmann::json config_of(Model* model) {
  Message* message = nullptr;
  require(TRITONBACKEND_ModelConfig(model, kConfigVersion, &message));
  const std::unique_ptr<Message, MessageDeleter> owned(message);
  const char* text = nullptr;
  size_t bytes = 0;
  require(TRITONSERVER_MessageSerializeToJson(message, &text, &bytes));
  return parse_json({text, bytes}, "the model's configuration");
}

void set_config(Model* model, const nlohmann::json& config) {
  const std::string text = dump_json(config);
  Message* message = nullptr;
  require(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  const std::unique_ptr<Message, MessageDeleter> owned(message);
  require(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, message));
}

std::string file_of(Model* model, const std::string& given_name) {
  uint32_t kind = 0;
  const char* model_folder = nullptr;
  uint64_t version = 0;
  require(TRITONBACKEND_ModelRepository(model, &kind, &model_folder));
  require(TRITONBACKEND_ModelVersion(model, &version));
  const std::filesystem::path folder = std::filesystem::path(model_folder) / std::to_string(version);
  if (!given_name.empty()) return folder / given_name;
  for (const std::string_view name : {kEngineFileName, kModelFileName})
    if (std::filesystem::exists(folder / name)) return folder / name;
  fail(ErrorCode::kIo, "{} holds neither {} nor {}. Put one there, or set default_model_filename",
       quote(folder.string()), kEngineFileName, kModelFileName);
}

std::string device_of(Instance* instance) {
  InstanceKind kind = InstanceKind::kAuto;
  int32_t gpu = 0;
  require(TRITONBACKEND_ModelInstanceKind(instance, &kind));
  require(TRITONBACKEND_ModelInstanceDeviceId(instance, &gpu));
  if (kind == InstanceKind::kGpu) return format("cuda:{}", gpu);
  // Triton also chooses the CPU when it finds no GPU, which Tenon then says, or refuses.
  return kind == InstanceKind::kCpu && has_gpu() ? "cpu" : "";
}

}  // namespace

ServedModel::ServedModel(Model* model) {
  nlohmann::json config = config_of(model);
  options_ = read_text_options(options_in(config));
  if (options_.strip || !options_.environment.architectures.empty())
    wrong_options("architectures and strip are options of `tenon build`, not of serving");
  options_.sizes_will_change = true;
  options_.environment.notice = [name = config.value("name", "")](std::string_view message) {
    log_message(LogLevel::kWarning, format("{}: {}", printable(name), message));
  };
  const ModelFile file = ModelFile::open(file_of(model, config.value("default_model_filename", "")));
  check_scales_are_real(file, options_);
  refuse_settled_options(file, options_);
  job_ = job_to_build(file, options_);
  interface_ = describe_interface(job_, max_batch_in(config));
  if (!interface_.why_no_batches.empty()) {
    options_.environment.notice(
        format("requests will not be joined into batches: {}. If they may be, set max_batch_size.",
               interface_.why_no_batches));
  }
  complete_config(config, interface_);
  set_config(model, config);

  // The job's file has these by now.
  options_.plugin_files.clear();
  options_.scales = {.timing_only = options_.scales.timing_only};
  if (!interface_.shapes.empty()) options_.build.give(&ImportOptions::shapes) = interface_.shapes;
}

Session ServedModel::session_for(Instance* instance) {
  EngineOptions options = options_;
  if (options.device.empty()) options.device = device_of(instance);
  const std::lock_guard lock(mutex_);
  if (const auto found = sessions_.find(options.device); found != sessions_.end()) return found->second;
  return sessions_.emplace(options.device, open_session(job_.file, options)).first->second;
}

}  // namespace tenon::triton
