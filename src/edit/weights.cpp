// A safetensors file is a 64-bit length, a JSON header of that length, and the little-endian arrays that it describes.
#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/open_file.h"
#include "base/tensor.h"
#include "io/json.h"
#include "io/numpy_file.h"
#include "io/text.h"
#include "tenon/network.h"

namespace tenon {
namespace {

/// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

constexpr std::pair<std::string_view, DType> kTypes[] = {
    {"F64", DType::kF64}, {"F32", DType::kF32}, {"F16", DType::kF16},  {"BF16", DType::kBF16}, {"I64", DType::kI64},
    {"I32", DType::kI32}, {"I16", DType::kI16}, {"I8", DType::kI8},    {"U64", DType::kU64},   {"U32", DType::kU32},
    {"U16", DType::kU16}, {"U8", DType::kU8},   {"BOOL", DType::kBool}};

std::vector<int64_t> counts_in(const nlohmann::json& entry, const char* key) {
  const auto is_count = [](const nlohmann::json& item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count))
    fail(ErrorCode::kInvalidFile, "its {} is not a list of counts", key);
  return list->get<std::vector<int64_t>>();
}

DType type_in(const nlohmann::json& entry) {
  const auto name = entry.find("dtype");
  if (name == entry.end() || !name->is_string()) fail(ErrorCode::kInvalidFile, "it has no dtype");
  for (const auto& [text, dtype] : kTypes)
    if (text == name->get_ref<const std::string&>()) return dtype;
  fail(ErrorCode::kUnsupported, "its type {} is not supported", quote(name->get_ref<const std::string&>()));
}

/// A copy, since the caller may write to it and the file is mapped read-only. `unclaimed` stops arrays that overlap
/// from taking more memory than the file.
Tensor read_array(const nlohmann::json& entry, const Bytes& data, size_t& unclaimed) {
  const DType dtype = type_in(entry);
  const std::vector<int64_t> shape = counts_in(entry, "shape"), offsets = counts_in(entry, "data_offsets");
  const int64_t bytes = checked_multiply(element_count(shape), size_of(dtype));
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes)
    fail(ErrorCode::kInvalidFile, "its offsets do not span the {} bytes that its shape needs", bytes);
  if (!data.holds(offsets[0], bytes)) fail(ErrorCode::kInvalidFile, "the file ends before it does");
  if (static_cast<size_t>(bytes) > unclaimed) fail(ErrorCode::kInvalidFile, "it overlaps another");
  unclaimed -= bytes;
  Tensor tensor = Tensor::uninitialized(dtype == DType::kBool ? DType::kU8 : dtype, shape);
  if (bytes > 0) std::memcpy(tensor.data(), data.data() + offsets[0], bytes);
  return convert(tensor, dtype);
}

TensorMap read_safetensors(const Bytes& file, const std::string& path) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  if (length > kMaxHeaderBytes || !file.holds(sizeof length, length))
    fail(ErrorCode::kInvalidFile, "the weights {} are cut short or damaged. Download them again", quote(path));
  const nlohmann::json header = parse_json(file.text().substr(sizeof length, length), "the header of " + quote(path));
  size_t unclaimed = file.size() - sizeof length - length;
  const Bytes data = file.slice(sizeof length + length, unclaimed);
  TensorMap weights;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    try {
      weights[name] = read_array(entry, data, unclaimed);
    } catch (const Error& error) {
      fail(error.code() == ErrorCode::kInvalidArgument ? ErrorCode::kInvalidFile : error.code(),
           "tensor {} in {}: {}. Download or save the weights again", quote(name), quote(path), error.what());
    }
  }
  return weights;
}

}  // namespace

TensorMap read_weights(const std::string& path) {
  const Bytes file = read_file(path, "weights");
  const std::string_view content = file.text();
  if (content.size() > sizeof(uint64_t) && content[sizeof(uint64_t)] == '{') return read_safetensors(file, path);
  // PyTorch's checkpoints are zip archives too, whose first member is the pickle.
  constexpr size_t kFirstNameWithin = 512;
  if (content.starts_with("PK") && content.substr(0, kFirstNameWithin).find("data.pkl") == std::string_view::npos)
    return read_npz(path);
  if (is_lfs_pointer(content))
    fail(ErrorCode::kInvalidFile, "{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository",
         quote(path));
  fail(ErrorCode::kInvalidFile,
       "{} is neither a .safetensors nor an .npz file. Save a PyTorch checkpoint with safetensors.torch.save_file",
       quote(path));
}

}  // namespace tenon
