// The container of an engine file: a header, a table, and aligned sections with a checksum each.
// docs/internals.md gives the layout.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>

#include "base/open_file.h"

namespace tenon {

/// Raised only by a change that older releases must not ignore. They skip a new kind of section without it.
/// Format 2 adds Address::Space::kFaults, and so reads format 1 as it is.
constexpr uint32_t kEngineFormat = 2;
constexpr std::string_view kEngineMagic = "\x89TENON\r\n";

/// The numbers are kept for good.
enum class SectionKind : uint32_t { kManifest = 1, kSource = 2, kExternalData = 3, kPlan = 4, kConstants = 5 };

struct Section {
  SectionKind kind = SectionKind::kManifest;
  uint32_t index = 0;  ///< Among those of its kind.
  Bytes bytes;
};

using ByteSink = std::function<void(std::span<const std::byte>)>;

void write_sections(std::span<const Section> sections, const ByteSink& sink, uint32_t format_version = kEngineFormat);

class SectionTable {
 public:
  /// Checks the header and the table. `name` is what messages call the file.
  SectionTable(std::variant<Bytes, OpenFile> file, std::string name);

  const std::string& name() const { return name_; }
  uint32_t format_version() const { return format_version_; }
  Bytes whole_file() const { return part(0, file_bytes_); }
  bool has(SectionKind kind, uint32_t index = 0) const { return entries_.contains({kind, index}); }
  size_t size(SectionKind kind, uint32_t index = 0) const { return find(kind, index).size; }
  /// Checks the section against its checksum.
  Bytes read(SectionKind kind, uint32_t index = 0) const;

  [[noreturn]] void fail_damaged(std::string_view fault) const;

  /// A row of the table, as stored.
  struct Entry {
    SectionKind kind;
    uint32_t index;
    uint64_t offset;
    uint64_t size;
    uint64_t checksum;
  };

 private:
  const Entry& find(SectionKind kind, uint32_t index) const;
  Bytes part(size_t offset, size_t length) const;

  std::variant<Bytes, OpenFile> file_;
  size_t file_bytes_;
  std::string name_;
  uint32_t format_version_ = 0;
  std::map<std::pair<SectionKind, uint32_t>, Entry> entries_;
};

}  // namespace tenon
