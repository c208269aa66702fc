# Writes OUTPUT, which defines FUNCTION() with the text of each of FILES under ROOT.
set(rows "")
foreach(name IN LISTS FILES)
  file(READ ${ROOT}/${name} text)
  string(APPEND rows "{\"${name}\", R\"embedded(${text})embedded\"sv},\n")
endforeach()
file(WRITE ${OUTPUT} "#include <span>
#include <string_view>
#include <utility>

namespace tenon {
std::span<const std::pair<std::string_view, std::string_view>> ${FUNCTION}() {
  using namespace std::string_view_literals;  // Counting the characters would pass a compiler's limit on steps.
  static constexpr std::pair<std::string_view, std::string_view> kFiles[] = {
${rows}};
  return kFiles;
}
}
")
