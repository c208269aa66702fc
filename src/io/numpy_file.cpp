#include "io/numpy_file.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "base/tensor.h"
#include "io/text.h"
#include "io/zip.h"

namespace tenon {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxAxes = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};
// "V2" is how NumPy saves the bfloat16 of the ml_dtypes package.
constexpr std::array<TypeCode, 13> kTypeCodes = {{{"f4", DType::kF32},
                                                  {"f2", DType::kF16},
                                                  {"f8", DType::kF64},
                                                  {"V2", DType::kBF16},
                                                  {"b1", DType::kBool},
                                                  {"i1", DType::kI8},
                                                  {"i2", DType::kI16},
                                                  {"i4", DType::kI32},
                                                  {"i8", DType::kI64},
                                                  {"u1", DType::kU8},
                                                  {"u2", DType::kU16},
                                                  {"u4", DType::kU32},
                                                  {"u8", DType::kU64}}};

struct Header {
  DType dtype = DType::kF32;
  bool big_endian = false;
  bool column_major = false;
  std::vector<int64_t> shape;
};

[[noreturn]] void damaged(const std::string& name, std::string_view cause) {
  fail(ErrorCode::kInvalidFile, "{} is cut or damaged: {}. Save or copy it again.", quote(name), cause);
}

[[noreturn]] void wrong_kind(const Bytes& bytes, const std::string& name, std::string_view wanted,
                             std::string_view saver) {
  if (bytes.empty()) fail(ErrorCode::kInvalidFile, "{} is empty. Save it again with {}.", quote(name), saver);
  refuse_lfs_pointer(bytes.text(), name);
  fail(ErrorCode::kInvalidFile, "{} is not a NumPy {} file. Save it with {}.", quote(name), wanted, saver);
}

/// The text of the header, a Python dictionary, from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key, const std::string& name) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) damaged(name, format("its header has no '{}'", key));
  return trim(header.substr(colon + 1));
}

void parse_type(std::string_view text, const std::string& name, Header& header) {
  if (text.empty()) damaged(name, "its header has no element type");
  std::string_view code = text.starts_with('[') ? "records" : text.substr(1, text.find(text.front(), 1) - 1);
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) {
    fail(ErrorCode::kUnsupported,
         "{} holds pickled Python objects, which Tenon never loads. Save arrays of numbers, as "
         "numpy.savez(path, **arrays) does.",
         quote(name));
  }
  const auto* found = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (found == kTypeCodes.end()) {
    fail(ErrorCode::kUnsupported, "{} has elements of type {}. Convert them to floats, integers or bools with astype.",
         quote(name), quote(code));
  }
  header.dtype = found->dtype;
}

std::vector<int64_t> parse_shape(std::string_view text, const std::string& name) {
  const size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos) damaged(name, "its shape is not a tuple");
  std::vector<int64_t> shape;
  for (std::string_view part : split(text.substr(1, close - 1), ",")) {
    if (part.empty()) continue;
    if (part.ends_with('L')) part.remove_suffix(1);  // Python 2 marks long integers.
    const std::optional<int64_t> size = parse_integer(part);
    if (!size || *size < 0) damaged(name, format("its shape has the size {}", quote(part)));
    if (shape.size() == kMaxAxes) damaged(name, format("its shape has more than {} axes", kMaxAxes));
    shape.push_back(*size);
  }
  return shape;
}

Header parse_header(std::string_view text, const std::string& name) {
  Header header;
  parse_type(value_of(text, "descr", name), name, header);
  const std::string_view order = value_of(text, "fortran_order", name);
  header.column_major = order.starts_with("True");
  if (!header.column_major && !order.starts_with("False")) damaged(name, "its order is neither C's nor Fortran's");
  header.shape = parse_shape(value_of(text, "shape", name), name);
  return header;
}

void copy_column_major(const std::byte* source, Tensor& tensor) {
  const std::vector<int64_t>& shape = tensor.shape();
  const int element_bytes = size_of(tensor.dtype());
  std::vector<int64_t> strides(shape.size(), element_bytes);
  for (int axis = 1; axis < tensor.rank(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  std::vector<int64_t> index(shape.size());
  int64_t offset = 0;
  for (int64_t i = 0; i < tensor.count(); ++i) {
    std::memcpy(tensor.data() + i * element_bytes, source + offset, element_bytes);
    for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

Tensor read_elements(const Header& header, const Bytes& data, const std::string& name) {
  const int element_bytes = size_of(header.dtype);
  int64_t size_bytes = 0;
  try {
    size_bytes = checked_multiply(element_count(header.shape), element_bytes);
  } catch (const Error&) {
    damaged(name, format("its shape [{}] is impossibly large", join(header.shape, ", ")));
  }
  if (!data.holds(0, size_bytes)) {
    damaged(name, format("{}[{}] needs {} bytes and it has {}", name_of(header.dtype), join(header.shape, ", "),
                         size_bytes, data.size()));
  }
  Tensor tensor = Tensor::uninitialized(header.dtype, header.shape);
  if (size_bytes == 0) return tensor;
  if (header.column_major) {
    copy_column_major(data.data(), tensor);
  } else {
    std::memcpy(tensor.data(), data.data(), size_bytes);
  }
  for (int64_t at = 0; header.big_endian && at < size_bytes; at += element_bytes) {
    std::reverse(tensor.data() + at, tensor.data() + at + element_bytes);
  }
  if (header.dtype == DType::kBool) {
    for (uint8_t& flag : tensor.elements<uint8_t>()) flag = flag != 0 ? 1 : 0;
  }
  return tensor;
}

std::string header_of(const Tensor& tensor) {
  std::string text =
      format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", size_of(tensor.dtype()) == 1 ? '|' : '<',
             std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype)->code, join(tensor.shape(), ", "),
             tensor.rank() == 1 ? "," : "");
  constexpr int64_t kPrefixBytes = 10;
  text.resize(round_up(kPrefixBytes + std::ssize(text) + 1, 64) - kPrefixBytes, ' ');
  text.back() = '\n';
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(text.size()) + static_cast<char>(text.size() >> 8) +
         text;
}

}  // namespace

bool is_npy(const Bytes& bytes) { return bytes.text().starts_with(kMagic); }

Tensor parse_npy(const Bytes& bytes, const std::string& name) {
  const std::string_view text = bytes.text();
  if (!is_npy(bytes)) wrong_kind(bytes, name, ".npy", "numpy.save");
  if (text.size() < 12) damaged(name, "it ends inside its header");
  const int version = static_cast<uint8_t>(text[6]);
  if (version < 1 || version > 3) damaged(name, format("{} is no version of the format", version));
  const size_t start = version == 1 ? 10 : 12;
  size_t length = 0;
  for (size_t at = start - 1; at >= 8; --at) length = length << 8 | static_cast<uint8_t>(text[at]);
  if (!bytes.holds(start, length)) damaged(name, "it ends inside its header");
  return read_elements(parse_header(text.substr(start, length), name),
                       bytes.slice(start + length, text.size() - start - length), name);
}

Tensor read_npy(const std::string& path) {
  const Bytes bytes = map_file(path, "tensor");
  if (is_zip(bytes)) {
    fail(ErrorCode::kInvalidFile, "{} is an archive, not a single array. Give an .npz file with --inputs.",
         quote(path));
  }
  return parse_npy(bytes, path);
}

TensorMap read_npz(const std::string& path) {
  const Bytes bytes = map_file(path, "tensor");
  if (is_npy(bytes)) {
    fail(ErrorCode::kInvalidFile, "{} is a single array with no name. Give it with --input NAME=FILE.", quote(path));
  }
  if (!is_zip(bytes)) wrong_kind(bytes, path, ".npz", "numpy.savez");
  TensorMap tensors;
  for (const ZipEntry& entry : list_zip(bytes, path)) {
    std::string_view key = entry.name;
    if (key.ends_with('/') || key.starts_with("__MACOSX/")) continue;
    if (key.ends_with(".npy")) key.remove_suffix(4);
    if (tensors.contains(key)) damaged(path, format("it has two arrays named {}", quote(key)));
    tensors.emplace(key, parse_npy(unpack(entry, path), path + ":" + entry.name));
  }
  return tensors;
}

void write_npz(const TensorMap& tensors, AtomicFile& file) {
  ZipWriter zip(file);
  for (const auto& [name, tensor] : tensors) {
    const bool unknown_to_numpy = tensor.dtype() == DType::kBF16 || tensor.dtype() == DType::kF8E4M3;
    const Tensor stored = unknown_to_numpy ? convert(tensor, DType::kF32) : tensor;
    zip.add(name + ".npy", header_of(stored), {stored.data(), stored.size_bytes()});
  }
  zip.finish();
}

}  // namespace tenon
