#include "jit/header_set.h"

#include <algorithm>

#include "base/format.h"
#include "base/hash.h"

namespace tenon {

HeaderSet::HeaderSet(std::span<const DeviceHeader> headers) : headers_(headers) {
  for (const DeviceHeader& header : headers) {
    keys_.push_back(content_key(header.name) + content_key(header.text));
    includes_.push_back(named_in(header.text));
  }
}

std::vector<size_t> HeaderSet::named_in(std::string_view text) const {
  std::vector<size_t> named;
  for (const auto& [opening, closing] : {std::pair('"', '"'), std::pair('<', '>')}) {
    for (size_t at = text.find(opening); at != std::string_view::npos; at = text.find(opening, at + 1)) {
      const size_t end = text.find(closing, at + 1);
      if (end == std::string_view::npos) break;
      const auto found = std::ranges::find(headers_, text.substr(at + 1, end - at - 1), &DeviceHeader::name);
      if (found != headers_.end()) named.push_back(found - headers_.begin());
    }
  }
  return named;
}

HeaderSet::Included HeaderSet::included_by(std::string_view source) const {
  std::vector<bool> reached(headers_.size());
  Included included;
  for (std::vector<size_t> pending = named_in(source); !pending.empty();) {
    const size_t next = pending.back();
    pending.pop_back();
    if (reached[next]) continue;
    reached[next] = true;
    included.headers.push_back(headers_[next]);
    included.key += keys_[next];
    pending.insert(pending.end(), includes_[next].begin(), includes_[next].end());
  }
  included.key = content_key(included.key);
  return included;
}

std::string HeaderSet::key_of_all() const { return content_key(join(keys_, " ")); }

}  // namespace tenon
