// The addresses of cameras, as people type them, and the secrets in them.
#pragma once

#include <string>
#include <string_view>

namespace tenon {

/// Whether it starts with the scheme of a stream, as "rtsp://camera/1" does.
bool is_address(std::string_view name);
/// The same, or whether it may be an address that was mistyped and is the name of no file.
bool resembles_address(std::string_view name);

/// What may be shown of a name. If it resembles an address, that is without the user, the password, and all parameters
/// but those known to pick a picture, such as "channel=2".
std::string without_secrets(std::string_view name);
/// The same for a text in which an address starts anywhere, and which may be no name of a file. `quote` does this.
std::string with_address_cut(std::string_view text);
/// Throws kInvalidArgument if it holds an address, whose password would be in the name of the folder.
void refuse_address_as_folder(std::string_view path);
/// What lies between the host and the query. It may hold secrets.
std::string_view path_in_address(std::string_view address);
/// Another program's message about `address`, with nothing of its secrets or those of any other address.
std::string scrubbed(std::string_view message, std::string_view address);

struct StreamAddress {
  std::string scheme;  ///< In lower case, as it is in `url`.
  std::string url;     ///< With the secrets, escaped where they were not.
  bool prefers_udp = false;
};

/// Throws kInvalidArgument if the scheme is unknown, or if it is unclear which part is the host.
StreamAddress parse_address(std::string_view name);

}  // namespace tenon
