#include <cctype>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "base/open_file.h"
#include "onnx/import.h"
#include "onnx/model.h"

namespace tenon {
namespace {

constexpr std::string_view kExport = "Export the network to ONNX (torch.onnx.export, for PyTorch) and give that file";
constexpr std::string_view kOriginal = "Give the ONNX model that it was made from";
constexpr std::string_view kOrder = "Check the order of the arguments";

struct FileKind {
  size_t offset;
  std::string_view magic, description, cure;
};

constexpr FileKind kBinaryKinds[] = {
    {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint", kExport},
    {0, "\x80\2", "a pickle, such as a PyTorch checkpoint", kExport},
    {0, "\x80\3", "a pickle, such as a PyTorch checkpoint", kExport},
    {0, "\x80\4", "a pickle, such as a PyTorch checkpoint", kExport},
    {0, "\x80\5", "a pickle, such as a PyTorch checkpoint", kExport},
    {8, "{\"", "a safetensors file, which holds weights but no network", kExport},
    {0, "ptrt", "a TensorRT plan", kOriginal},
    {0, "ftrt", "a TensorRT plan", kOriginal},
    {4, "{\"", "a TensorRT plan with Ultralytics' header", kOriginal},
    {0, "\x89TENON", "a Tenon engine", kOriginal},
    {4, "ORTM", "a model in ONNX Runtime's own format", kOriginal},
    {4, "TFL3", "a TensorFlow Lite model", "Convert it with tf2onnx"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model", "Convert it with tf2onnx"},
    {0, "GGUF", "a GGUF model", kExport},
    {0, "\x1F\x8B", "a gzip archive", "Unpack it and give the .onnx file inside"},
    {0, "\x93NUMPY", "a NumPy array", kOrder},
    {0, "\xFF\xD8\xFF", "a JPEG image", kOrder},
    {0, "\x89PNG", "a PNG image", kOrder},
};

/// The first characters in lower case, without byte order mark, white space or the zero bytes of UTF-16.
std::string opening_text(std::string_view content) {
  std::string text;
  for (const unsigned char c : content.substr(0, 512))
    if (c < 0x80 && c != 0 && !std::isspace(c)) text += static_cast<char>(std::tolower(c));
  return text;
}

/// What a failed download leaves in place of any large file.
void refuse_placeholder(std::string_view content, const std::string& path) {
  const std::string text = opening_text(content);
  if (text.starts_with("versionhttps://git-lfs"))
    fail(ErrorCode::kInvalidFile, "{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository",
         quote(path));
  if (text.starts_with("<!doctypehtml") || text.starts_with("<html"))
    fail(
        ErrorCode::kInvalidFile,
        "{} is an HTML page, not the file itself. Download it again from the raw link, not from the page that shows it",
        quote(path));
}

void refuse_other_kinds(std::string_view content, const std::string& path) {
  if (content.empty()) fail(ErrorCode::kInvalidFile, "the model {} is empty. Download or export it again", quote(path));
  refuse_placeholder(content, path);
  for (const FileKind& kind : kBinaryKinds) {
    if (content.size() < kind.offset || !content.substr(kind.offset).starts_with(kind.magic)) continue;
    // A magic further in follows a little-endian length, whose top byte tells it from a model's producer name.
    if (kind.offset > 0 && content[kind.offset - 1] != 0) continue;
    fail(ErrorCode::kInvalidFile, "{} is {}, not an ONNX model. {}", quote(path), kind.description, kind.cure);
  }
}

/// With its final slash; empty for a bare name.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// With every link followed; empty if there is no such file.
std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : "";
}

Bytes map_external_data(const std::string& model_path, const std::string& location) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorCode::kInvalidFile,
         "the model {} names the external data {}, which {}. External data must be a file inside the model's folder",
         quote(model_path), quote(location), why);
  };
  if (location.empty() || location.find('\0') != std::string::npos) refuse("is not a file name");
  if (location.starts_with('/')) refuse("is an absolute path");
  if (("/" + location + "/").find("/../") != std::string::npos) refuse("goes up a folder");

  const std::string path = folder_of(model_path) + location, real = real_path(path);
  if (real.empty())
    fail(ErrorCode::kIo, "the model {} keeps its weights in {}, which cannot be opened: {}. Put that file beside it",
         quote(model_path), quote(location), std::strerror(errno));
  std::string folder = real_path(folder_of(model_path) + ".");
  if (!folder.ends_with('/')) folder += '/';
  // In a Hugging Face cache, the model and its data are both links into one folder of blobs.
  const bool beside_real_model = folder_of(real) == folder_of(real_path(model_path));
  if (!real.starts_with(folder) && !beside_real_model) refuse("is a link that leads out of that folder");

  Bytes bytes = read_file(real, "external data");
  refuse_placeholder(bytes.text(), path);
  return bytes;
}

}  // namespace

SourceModel read_model(const std::string& path) {
  const OpenFile file(path, "model");
  refuse_other_kinds(file.head().text(), path);
  if (file.size() > INT_MAX)
    fail(ErrorCode::kInvalidFile,
         "{} is {}, and an ONNX file cannot pass 2 GB. Export the model with its weights as external data", quote(path),
         format_bytes(static_cast<double>(file.size())));
  SourceModel source{.name = path, .onnx = file.read_all()};
  // Parsing copies the weights, so it is left to the import unless the model can name external data.
  constexpr std::string_view kKey = "location";
  if (memmem(source.onnx.data(), source.onnx.size(), kKey.data(), kKey.size()) == nullptr) return source;
  onnx::load_model(source.onnx, path, [&](const std::string& location) {
    if (!source.external_data.contains(location)) source.external_data[location] = map_external_data(path, location);
    return source.external_data[location];
  });
  return source;
}

}  // namespace tenon
