#include "api/trust.h"

#include <algorithm>
#include <cstring>

#include "edit/files.h"
#include "onnx/plugin_text.h"

namespace tenon {
namespace {

/// The operators that the model defines by CUDA source from elsewhere.
std::vector<std::string> foreign_cuda(const onnx::Model& model) {
  std::vector<std::string> operators;
  for (const auto& [key, text] : model.metadata)
    if (key.starts_with(onnx::kPluginKeyPrefix) && std::ranges::count(model.own_cuda, text) == 0)
      operators.push_back(key.substr(onnx::kPluginKeyPrefix.size()));
  return operators;
}

}  // namespace

ModelFile file_of(const OnnxModel& model) {
  return {.model = edit::to_source(model.content()), .is_trusted = foreign_cuda(model.content()).empty()};
}

void require_trust(const ModelFile& file, const EngineOptions& options) {
  if (!file.model || file.is_trusted || options.trust_plugins) return;
  // Searching is quicker than parsing.
  const std::string_view bytes = file.model->onnx.text(), key = onnx::kPluginKeyPrefix;
  if (bytes.empty() || memmem(bytes.data(), bytes.size(), key.data(), key.size()) == nullptr) return;
  const std::vector<std::string> operators = foreign_cuda(onnx::load_model(*file.model));
  if (operators.empty()) return;
  fail(ErrorCode::kInvalidArgument,
       "{} holds CUDA source for {}, which could read and change all of this process's GPU memory. If you trust the "
       "file as you would a program, give --trust-plugins (trust_plugins in Python and C++)",
       quote(file.name()), join(operators, ", ", quote));
}

}  // namespace tenon
