#include "io/zip.h"

#define ZLIB_CONST
#include <minizip/unzip.h>
#include <minizip/zip.h>
#include <zlib.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "io/text.h"
#include "tenon/tensor.h"

namespace tenon {
namespace {

constexpr uint32_t kLocalHeader = 0x04034B50;
constexpr uint32_t kDirectoryHeader = 0x02014B50;
constexpr uint32_t kSeeExtraField = 0xFFFFFFFF;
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

/// What minizip takes for a file. It reads `content`, and writes `pending`, which stands at the offset `written`.
struct ZipStream {
  std::string_view content;
  std::string pending;
  uint64_t written = 0;
  uint64_t position = 0;

  static ZipStream& of(void* stream) { return *static_cast<ZipStream*>(stream); }

  zlib_filefunc64_def functions() {
    return {
        .zopen64_file = [](void* self, const void*, int) { return self; },
        .zread_file = [](void* self, void*, void* to, uLong size) { return of(self).read(to, size); },
        .zwrite_file = [](void* self, void*, const void* from, uLong size) { return of(self).write(from, size); },
        .ztell64_file = [](void* self, void*) -> ZPOS64_T { return of(self).position; },
        .zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) { return of(self).seek(offset, origin); },
        .zclose_file = [](void*, void*) { return 0; },
        .zerror_file = [](void*, void*) { return 1; },  // It is asked only after a short read.
        .opaque = this};
  }

  uLong read(void* to, uLong size) {
    const size_t count = position < content.size() ? content.copy(static_cast<char*>(to), size, position) : 0;
    position += count;
    return count;
  }
  uLong write(const void* from, uLong size) noexcept try {
    pending.replace(position - written, size, static_cast<const char*>(from), size);
    position += size;
    return size;
  } catch (const std::exception&) {
    return 0;
  }
  long seek(uint64_t offset, int origin) {
    position = offset + (origin == ZLIB_FILEFUNC_SEEK_CUR   ? position
                         : origin == ZLIB_FILEFUNC_SEEK_END ? content.size()
                                                            : 0);
    return 0;
  }
};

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

// The minizip of Debian 12 and Ubuntu 22.04 ignores an entry's 64-bit fields on 64-bit machines, and so cannot open it.
// An entry's sizes and place are therefore read here.
ZipEntry current_entry(const Archive& archive, unzFile directory) {
  unz_file_info64 info = {};
  if (unzGetCurrentFileInfo64(directory, &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK)
    damaged_archive(archive.name, "its directory cannot be read");
  const uint64_t at = unzGetOffset64(directory), extra = at + 46 + info.size_filename;
  archive.expect(at, kDirectoryHeader);
  uint64_t packed_bytes = archive.number(at + 20, 4);
  uint64_t local = archive.number(at + 42, 4);
  ZipEntry entry{.name = std::string(archive.slice(at + 46, info.size_filename).text()),
                 .deflated = info.compression_method == Z_DEFLATED,
                 .crc = static_cast<uint32_t>(info.crc),
                 .size_bytes = archive.number(at + 24, 4)};
  if ((info.flag & 1) != 0 || (info.compression_method != 0 && !entry.deflated)) {
    fail(ErrorCode::kUnsupported,
         "{} in {} is encrypted, or compressed by a method other than deflate. Save it with numpy.savez.",
         quote(entry.name), quote(archive.name));
  }
  widen(archive, extra, extra + info.size_file_extra, {&entry.size_bytes, &packed_bytes, &local});
  archive.expect(local, kLocalHeader);
  entry.packed =
      archive.slice(local + 30 + archive.number(local + 26, 2) + archive.number(local + 28, 2), packed_bytes);
  if (entry.deflated ? entry.size_bytes / kMaxDeflateRatio > packed_bytes : entry.size_bytes != packed_bytes) {
    damaged_archive(archive.name, format("{} claims more or fewer bytes than it can hold", quote(entry.name)));
  }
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

void check_written(int status) {
  if (status != ZIP_OK) fail(ErrorCode::kOutOfMemory, "there is not enough memory to write the archive");
}

}  // namespace

bool is_zip(const Bytes& bytes) { return bytes.text().starts_with("PK\3\4") || bytes.text().starts_with("PK\5\6"); }

std::vector<ZipEntry> list_zip(const Bytes& bytes, const std::string& name) {
  const Archive archive{bytes, name};
  constexpr size_t kEmptyBytes = 22;
  if (bytes.text().starts_with("PK\5\6") && bytes.size() == kEmptyBytes) return {};  // minizip refuses it.
  ZipStream stream = {.content = bytes.text()};
  zlib_filefunc64_def functions = stream.functions();
  const std::unique_ptr<void, int (*)(unzFile)> directory(unzOpen2_64("", &functions), unzClose);
  unz_global_info64 totals = {};
  if (!directory || unzGetGlobalInfo64(directory.get(), &totals) != UNZ_OK)
    damaged_archive(name, "the directory at its end is missing");
  const uint64_t count = totals.number_entry;
  if (count > kMaxEntries) {
    fail(ErrorCode::kUnsupported, "{} has {} entries, and the limit is {}. Save only the model's inputs in it.",
         quote(name), count, kMaxEntries);
  }
  std::vector<ZipEntry> entries;
  uint64_t packed_bytes = 0;
  while (entries.size() < count) {
    if ((entries.empty() ? unzGoToFirstFile : unzGoToNextFile)(directory.get()) != UNZ_OK)
      damaged_archive(name, "its directory cannot be read");
    entries.push_back(current_entry(archive, directory.get()));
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
  if (crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()) != entry.crc)
    damaged_archive(name, format("{} fails its checksum", quote(entry.name)));
  return content;
}

// minizip goes back to complete an entry's header, so each entry reaches the file only when it is whole.
struct ZipWriter::State {
  AtomicFile& file;
  ZipStream stream;
  zipFile archive = nullptr;

  void flush() {
    file.write(stream.pending);
    stream.written += stream.pending.size();
    stream.pending.clear();
  }
};

ZipWriter::ZipWriter(AtomicFile& file) : state_(new State{file}) {
  zlib_filefunc64_def functions = state_->stream.functions();
  state_->archive = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
  check_written(state_->archive != nullptr ? ZIP_OK : ZIP_INTERNALERROR);
}

ZipWriter::~ZipWriter() {
  if (state_->archive != nullptr) zipClose(state_->archive, nullptr);
}

void ZipWriter::add(const std::string& name, std::string_view head, std::span<const std::byte> body) {
  if (name.size() > 0xFFFF || name.find('\0') != std::string::npos)
    fail(ErrorCode::kUnsupported, "an archive cannot hold the name {}. Rename the tensor", quote(name));
  constexpr uLong kFirstDayOf1980 = 0x21 << 16, kNameIsUtf8 = 0x800;
  constexpr size_t kMostPerCall = size_t{1} << 30, kHeaderBytes = 64;
  const size_t size = head.size() + body.size();
  state_->stream.pending.reserve(kHeaderBytes + name.size() + size);
  const zip_fileinfo info = {.dosDate = kFirstDayOf1980};
  check_written(zipOpenNewFileInZip4_64(state_->archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr,
                                        /*method=*/0, 0, /*raw=*/0, 0, 0, 0, nullptr, 0, 0,
                                        is_utf8(name) ? kNameIsUtf8 : 0, /*zip64=*/size >= kSeeExtraField ? 1 : 0));
  for (const std::span<const std::byte> part : {std::as_bytes(std::span(head)), body})
    for (size_t at = 0; at < part.size(); at += kMostPerCall)
      check_written(zipWriteInFileInZip(state_->archive, part.data() + at, std::min(kMostPerCall, part.size() - at)));
  check_written(zipCloseFileInZip(state_->archive));
  state_->flush();
}

void ZipWriter::finish() {
  check_written(zipClose(std::exchange(state_->archive, nullptr), nullptr));
  state_->flush();
}

}  // namespace tenon
