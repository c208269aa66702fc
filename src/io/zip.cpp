#include "io/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "io/text.h"
#include "tenon/tensor.h"

namespace tenon {
namespace {

constexpr uint32_t kLocalHeader = 0x04034B50;
constexpr uint32_t kDirectoryHeader = 0x02014B50;
constexpr uint32_t kEnd = 0x06054B50;
constexpr uint32_t kEnd64 = 0x06064B50;
constexpr uint32_t kEnd64Locator = 0x07064B50;
constexpr uint32_t kSeeExtraField = 0xFFFFFFFF;
constexpr uint64_t kEndBytes = 22;
constexpr uint64_t kLocatorBytes = 20;
constexpr uint64_t kMaxEntries = 100'000;

[[noreturn]] void damaged_archive(const std::string& name, std::string_view cause) {
  fail(ErrorCode::kInvalidFile, "{} is cut or damaged: {}. Save or copy it again.", quote(name), cause);
}

/// Reads an archive, never past its end.
struct Archive {
  const Bytes& bytes;
  const std::string& name;

  Bytes slice(uint64_t offset, uint64_t length) const {
    if (!bytes.holds(offset, length)) damaged_archive(name, "a part of it lies past its end");
    return bytes.slice(offset, length);
  }
  uint64_t number(uint64_t offset, int width) const {
    const Bytes digits = slice(offset, width);
    uint64_t value = 0;
    for (int i = width - 1; i >= 0; --i) value = value << 8 | std::to_integer<uint64_t>(digits.data()[i]);
    return value;
  }
  void expect(uint64_t offset, uint32_t signature) const {
    if (number(offset, 4) != signature) damaged_archive(name, "a header is not where the directory says");
  }
};

uint64_t find_end(const Archive& archive) {
  const uint64_t size = archive.bytes.size();
  // A comment of up to 65535 bytes may follow the record.
  for (uint64_t back = kEndBytes; back <= std::min(size, kEndBytes + 0xFFFF); ++back) {
    if (archive.number(size - back, 4) == kEnd) return size - back;
  }
  damaged_archive(archive.name, "the directory at its end is missing");
}

/// Replaces each field that was too large for 32 bits by its value in the entry's extra fields.
void widen(const Archive& archive, uint64_t at, uint64_t end, std::initializer_list<uint64_t*> fields) {
  for (; at + 4 <= end; at += 4 + archive.number(at + 2, 2)) {
    if (archive.number(at, 2) != 1) continue;
    uint64_t next = at + 4;
    for (uint64_t* field : fields) {
      if (*field != kSeeExtraField) continue;
      *field = archive.number(next, 8);
      next += 8;
    }
    return;
  }
}

/// Reads the directory record at `at`, and moves `at` past it.
ZipEntry read_entry(const Archive& archive, uint64_t& at) {
  archive.expect(at, kDirectoryHeader);
  const uint64_t name_bytes = archive.number(at + 28, 2);
  const uint64_t extra = at + 46 + name_bytes;
  const uint64_t extra_end = extra + archive.number(at + 30, 2);
  const uint64_t method = archive.number(at + 10, 2);
  uint64_t packed_bytes = archive.number(at + 20, 4);
  uint64_t local = archive.number(at + 42, 4);
  ZipEntry entry{.name = std::string(archive.slice(at + 46, name_bytes).text()),
                 .deflated = method == Z_DEFLATED,
                 .crc = static_cast<uint32_t>(archive.number(at + 16, 4)),
                 .size_bytes = archive.number(at + 24, 4)};
  if ((archive.number(at + 8, 2) & 1) != 0 || (method != 0 && !entry.deflated)) {
    fail(ErrorCode::kUnsupported,
         "{} in {} is encrypted, or compressed by a method other than deflate. Save it with numpy.savez.",
         quote(entry.name), quote(archive.name));
  }
  widen(archive, extra, extra_end, {&entry.size_bytes, &packed_bytes, &local});
  archive.expect(local, kLocalHeader);
  entry.packed =
      archive.slice(local + 30 + archive.number(local + 26, 2) + archive.number(local + 28, 2), packed_bytes);
  if (entry.deflated ? entry.size_bytes / kMaxDeflateRatio > packed_bytes : entry.size_bytes != packed_bytes) {
    damaged_archive(archive.name, format("{} claims more or fewer bytes than it can hold", quote(entry.name)));
  }
  at = extra_end + archive.number(at + 32, 2);
  return entry;
}

/// True if `packed` fills `output` exactly.
bool inflate_into(std::span<const std::byte> packed, std::span<std::byte> output) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = reinterpret_cast<Bytef*>(output.data());
  constexpr size_t kMostPerCall = std::numeric_limits<uInt>::max();
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = static_cast<uInt>(std::min(packed.size() - stream.total_in, kMostPerCall));
    stream.avail_out = static_cast<uInt>(std::min(output.size() - stream.total_out, kMostPerCall));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool whole = status == Z_STREAM_END && stream.total_out == output.size();
  inflateEnd(&stream);
  return whole;
}

uint32_t extend_crc(uint32_t crc, std::span<const std::byte> bytes) {
  // zlib takes a null pointer as a request to start again.
  return bytes.empty() ? crc : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

struct Field {
  uint64_t value;
  int bytes;
};

std::string pack(std::initializer_list<Field> fields) {
  std::string text;
  for (const Field& field : fields) {
    for (int i = 0; i < field.bytes; ++i) text += static_cast<char>(field.value >> (8 * i));
  }
  return text;
}

}  // namespace

bool is_zip(const Bytes& bytes) { return bytes.text().starts_with("PK\3\4") || bytes.text().starts_with("PK\5\6"); }

std::vector<ZipEntry> list_zip(const Bytes& bytes, const std::string& name) {
  const Archive archive{bytes, name};
  const uint64_t end = find_end(archive);
  uint64_t count = archive.number(end + 10, 2);
  uint64_t at = archive.number(end + 16, 4);
  if (end >= kLocatorBytes && archive.number(end - kLocatorBytes, 4) == kEnd64Locator) {
    const uint64_t end64 = archive.number(end - kLocatorBytes + 8, 8);
    archive.expect(end64, kEnd64);
    count = archive.number(end64 + 32, 8);
    at = archive.number(end64 + 48, 8);
  }
  if (count > kMaxEntries) {
    fail(ErrorCode::kUnsupported, "{} has {} entries, and the limit is {}. Save only the model's inputs in it.",
         quote(name), count, kMaxEntries);
  }
  std::vector<ZipEntry> entries;
  uint64_t packed_bytes = 0;
  while (entries.size() < count) {
    entries.push_back(read_entry(archive, at));
    packed_bytes += entries.back().packed.size();
    if (packed_bytes > bytes.size()) damaged_archive(name, "its entries overlap");
  }
  return entries;
}

Bytes unpack(const ZipEntry& entry, const std::string& name) {
  Bytes content = entry.packed;
  if (entry.deflated) {
    auto buffer = std::make_shared<Tensor>(Tensor::uninitialized(DType::kU8, {static_cast<int64_t>(entry.size_bytes)}));
    const std::span<std::byte> bytes = buffer->elements<std::byte>();
    if (!inflate_into(entry.packed.span(), bytes))
      damaged_archive(name, format("{} does not unpack", quote(entry.name)));
    content = Bytes(std::move(buffer), bytes);
  }
  if (extend_crc(0, content.span()) != entry.crc)
    damaged_archive(name, format("{} fails its checksum", quote(entry.name)));
  return content;
}

// Every entry uses the 64-bit fields, so that small and large files take one path.
void ZipWriter::add(const std::string& name, std::string_view head, std::span<const std::byte> body) {
  if (name.size() > 0xFFFF) fail(ErrorCode::kUnsupported, "the name {} is too long for an archive", quote(name));
  const uint64_t size = head.size() + body.size();
  const uint32_t crc = extend_crc(extend_crc(0, std::as_bytes(std::span(head))), body);
  const uint64_t utf8_flag = is_utf8(name) ? 0x800 : 0;
  constexpr uint64_t kFirstDayOf1980 = 0x21;
  const std::string common = pack({{45, 2}, {utf8_flag, 2}, {0, 2}, {0, 2}, {kFirstDayOf1980, 2}, {crc, 4}}) +
                             pack({{kSeeExtraField, 4}, {kSeeExtraField, 4}, {name.size(), 2}});
  const std::string local =
      pack({{kLocalHeader, 4}}) + common + pack({{20, 2}}) + name + pack({{1, 2}, {16, 2}, {size, 8}, {size, 8}});
  directory_ += pack({{kDirectoryHeader, 4}, {45, 2}}) + common +
                pack({{28, 2}, {0, 2}, {0, 2}, {0, 2}, {0, 4}, {kSeeExtraField, 4}}) + name +
                pack({{1, 2}, {24, 2}, {size, 8}, {size, 8}, {offset_, 8}});
  file_.write(local);
  file_.write(head);
  file_.write(body);
  offset_ += local.size() + size;
  ++count_;
}

void ZipWriter::finish() {
  const uint64_t bytes = directory_.size();
  const uint64_t short_count = std::min<uint64_t>(count_, 0xFFFF);
  file_.write(directory_);
  // NumPy knows an empty archive by its starting with the short record.
  if (count_ > 0) {
    file_.write(pack({{kEnd64, 4}, {44, 8}, {45, 2}, {45, 2}, {0, 8}, {count_, 8}, {count_, 8}, {bytes, 8}}) +
                pack({{offset_, 8}, {kEnd64Locator, 4}, {0, 4}, {offset_ + bytes, 8}, {1, 4}}));
  }
  file_.write(pack({{kEnd, 4}, {0, 4}, {short_count, 2}, {short_count, 2}}) +
              pack({{std::min<uint64_t>(bytes, kSeeExtraField), 4}, {std::min<uint64_t>(offset_, kSeeExtraField), 4}}) +
              pack({{0, 2}}));
}

}  // namespace tenon
