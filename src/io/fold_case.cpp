#include "io/fold_case.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "io/text.h"

namespace tenon {

std::string fold_case(std::string_view text) {
  utf8proc_uint8_t* folded = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &folded,
                   static_cast<utf8proc_option_t>(UTF8PROC_CASEFOLD | UTF8PROC_COMPAT | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(folded, std::free);
  // A file's name need not be UTF-8.
  return size < 0 ? lower_case(text) : std::string(reinterpret_cast<const char*>(folded), size);
}

}  // namespace tenon
