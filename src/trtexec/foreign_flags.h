// The flags of trtexec that steer what only TensorRT has.
#pragma once

#include <span>
#include <string_view>

namespace tenon::trtexec {

struct ForeignFlags {
  bool is_refused = false;  ///< Or else they are accepted with a note.
  std::string_view names;   ///< With spaces between.
  std::string_view reason;
};

std::span<const ForeignFlags> foreign_flags();

}  // namespace tenon::trtexec
