#include "engine/sections.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/hash.h"

namespace tenon {
namespace {

using Entry = SectionTable::Entry;

struct Header {
  std::array<char, 8> magic;
  uint32_t format_version;
  uint32_t section_count;
  uint64_t file_bytes;
};

static_assert(std::endian::native == std::endian::little && sizeof(Header) == 24 && sizeof(Entry) == 32);

constexpr size_t kAlignment = 64;
constexpr size_t kMostSections = 1 << 20;
constexpr std::array<std::byte, kAlignment> kZeros = {};

size_t padded(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// The header, the table and padding, whose checksum takes the last 8 bytes.
size_t front_bytes(size_t sections) { return padded(sizeof(Header) + sections * sizeof(Entry) + sizeof(uint64_t)); }

template <class T>
T load(const Bytes& bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::string_view name_of(SectionKind kind) {
  switch (kind) {
    case SectionKind::kManifest: return "manifest";
    case SectionKind::kSource: return "source model";
    case SectionKind::kExternalData: return "external data";
    case SectionKind::kPlan: return "plan";
    case SectionKind::kConstants: return "weights";
  }
  return "unknown";
}

[[noreturn]] void fail_not_an_engine(const Bytes& file, const std::string& name) {
  const std::string_view text = file.text();
  std::string_view nature = "is not a Tenon engine. Make one from an ONNX model with `tenon build`";
  if (text.empty()) nature = "is empty. Copy or build the engine again";
  if (text.starts_with("version https://git-lfs")) nature = "is a Git LFS pointer, not an engine. Run `git lfs pull`";
  if (text.starts_with("ftrt") || text.starts_with("ptrt"))
    nature = "is a TensorRT plan, which Tenon cannot read. Give the ONNX model it was made from to `tenon build`";
  fail(ErrorCode::kInvalidFile, "{} {}", quote(name), nature);
}

}  // namespace

void write_sections(std::span<const Section> sections, const ByteSink& sink, uint32_t format_version) {
  if (sections.size() > kMostSections)
    fail(ErrorCode::kUnsupported, "an engine holds at most {} sections. Save the model's external data as one file",
         kMostSections);
  std::vector<std::byte> front(front_bytes(sections.size()));
  Header header = {{}, format_version, static_cast<uint32_t>(sections.size()), front.size()};
  std::copy(kEngineMagic.begin(), kEngineMagic.end(), header.magic.begin());
  for (size_t i = 0; i < sections.size(); ++i) {
    const auto& [kind, index, bytes] = sections[i];
    const Entry entry = {kind, index, header.file_bytes, bytes.size(), checksum(bytes.span())};
    std::memcpy(&front[sizeof header + i * sizeof entry], &entry, sizeof entry);
    header.file_bytes += padded(bytes.size());
  }
  std::memcpy(front.data(), &header, sizeof header);
  const size_t summed_bytes = front.size() - sizeof(uint64_t);
  const uint64_t sum = checksum({front.data(), summed_bytes});
  std::memcpy(&front[summed_bytes], &sum, sizeof sum);
  sink(front);
  for (const Section& section : sections) {
    sink(section.bytes.span());
    sink({kZeros.data(), padded(section.bytes.size()) - section.bytes.size()});
  }
}

SectionTable::SectionTable(std::variant<Bytes, OpenFile> file, std::string name)
    : file_(std::move(file)),
      file_bytes_(std::visit([](const auto& either) { return either.size(); }, file_)),
      name_(std::move(name)) {
  const Bytes start = part(0, std::min(file_bytes_, kAlignment));
  if (!start.text().starts_with(kEngineMagic)) fail_not_an_engine(start, name_);
  if (file_bytes_ < sizeof(Header)) fail_damaged("it is cut short within its header");
  const auto header = load<Header>(start, 0);
  if (header.section_count > kMostSections) fail_damaged("its header counts too many sections");
  const size_t front = front_bytes(header.section_count);
  if (file_bytes_ < front) fail_damaged("it is cut short within its table of contents");
  const size_t summed_bytes = front - sizeof(uint64_t);
  const Bytes table = part(0, front);
  if (checksum(table.span().first(summed_bytes)) != load<uint64_t>(table, summed_bytes))
    fail_damaged("its table of contents does not match its checksum");
  if (header.format_version > kEngineFormat)
    fail(ErrorCode::kUnsupported,
         "the engine {} is in format {}, and this Tenon reads up to format {}. Upgrade Tenon, or build the engine "
         "again with this release",
         quote(name_), header.format_version, kEngineFormat);
  format_version_ = header.format_version;
  if (file_bytes_ != header.file_bytes)
    fail_damaged(format("it is {}: it has {} bytes and should have {}",
                        file_bytes_ < header.file_bytes ? "cut short" : "too long", file_bytes_, header.file_bytes));
  uint64_t end = front;
  for (size_t i = 0; i < header.section_count; ++i) {
    const auto entry = load<Entry>(table, sizeof(Header) + i * sizeof(Entry));
    if (entry.offset < end || entry.offset % kAlignment != 0 || entry.size > file_bytes_ ||
        entry.offset > file_bytes_ || padded(entry.size) > file_bytes_ - entry.offset)
      fail_damaged("a section lies out of place");
    if (!entries_.emplace(std::pair(entry.kind, entry.index), entry).second) fail_damaged("a section appears twice");
    end = entry.offset + entry.size;
  }
}

Bytes SectionTable::part(size_t offset, size_t length) const {
  const auto* held = std::get_if<Bytes>(&file_);
  return held != nullptr ? held->slice(offset, length) : std::get<OpenFile>(file_).read(offset, length);
}

const Entry& SectionTable::find(SectionKind kind, uint32_t index) const {
  const auto found = entries_.find({kind, index});
  if (found == entries_.end()) fail_damaged(format("its {} section is missing", name_of(kind)));
  return found->second;
}

Bytes SectionTable::read(SectionKind kind, uint32_t index) const {
  const Entry& entry = find(kind, index);
  Bytes bytes = part(entry.offset, padded(entry.size)).slice(0, entry.size);
  const bool clean_padding =
      bytes.empty() || std::memcmp(bytes.data() + entry.size, kZeros.data(), padded(entry.size) - entry.size) == 0;
  if (!clean_padding || checksum(bytes.span()) != entry.checksum)
    fail_damaged(format("its {} section does not match its checksum", name_of(kind)));
  return bytes;
}

void SectionTable::fail_damaged(std::string_view fault) const {
  fail(ErrorCode::kInvalidFile, "the engine {} is damaged: {}. Copy or build it again", quote(name_), fault);
}

}  // namespace tenon
