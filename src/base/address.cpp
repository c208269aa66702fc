#include "base/address.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <vector>

#include "base/error.h"

namespace tenon {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kRtspOverUdp = "rtsp+udp";
constexpr std::string_view kSchemes[] = {"rtsp", kRtspOverUdp, "rtsps", "rtmp", "rtmps", "rtp",
                                         "srt",  "udp",        "tcp",   "http", "https"};
/// Makers have dozens of names for a password, so it is the harmless parameters that are listed.
constexpr std::string_view kHarmlessParameters[] = {"action", "cam",     "camera",     "ch",   "channel",    "chn",
                                                    "cmd",    "codec",   "format",     "fps",  "height",     "id",
                                                    "listen", "profile", "quality",    "rate", "resolution", "size",
                                                    "stream", "subtype", "videocodec", "width"};
/// In a path, the secret follows one of these.
constexpr std::string_view kSecretSegments[] = {"apikey", "auth", "key", "pass", "passphrase", "pw", "secret", "token"};
/// With a port, one of these is a user whose password is a number and whose "@" was mistyped.
constexpr std::string_view kUsualUsers[] = {"admin", "administrator", "guest", "operator", "root", "user", "viewer"};
/// An address's punctuation as East Asian keyboards type it, and as it is once it has been escaped as a whole.
using Disguise = std::pair<std::string_view, char>;
constexpr Disguise kDisguises[] = {{"：", ':'},  {"＠", '@'},  {"／", '/'}, {"？", '?'},  {"＝", '='},
                                   {"＆", '&'},  {"，", ','},  {"；", ';'}, {"%3a", ':'}, {"%40", '@'},
                                   {"%3f", '?'}, {"%3d", '='}, {"%26", '&'}};
constexpr size_t kLongestAddress = 4000;

bool is_decimal(char c) { return c >= '0' && c <= '9'; }
bool is_latin(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_in_word(char c) { return is_decimal(c) || is_latin(c) || (c & 0x80) != 0; }
bool is_in_host(char c) { return is_in_word(c) || c == '.' || c == '-' || c == '_'; }
bool is_control(char c) { return static_cast<unsigned char>(c) < ' '; }

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = is_latin(c) ? static_cast<char>(c | 0x20) : c;
  return lower;
}

std::string undisguised(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const std::string next = text[0] == '%' || text[0] == '\xEF' ? in_lower_case(text.substr(0, 3)) : "";
    const auto* found = next.empty() ? std::end(kDisguises) : std::ranges::find(kDisguises, next, &Disguise::first);
    const bool is_disguised = found != std::end(kDisguises);
    plain += is_disguised ? found->second : text[0];
    text.remove_prefix(is_disguised ? next.size() : 1);
  }
  return plain;
}

/// Where a stream's scheme first stands as a word, with one of `marks` after it.
size_t find_scheme(std::string_view text, std::initializer_list<std::string_view> marks) {
  const std::string lower = in_lower_case(text);
  size_t first = kNowhere;
  for (const std::string_view scheme : kSchemes) {
    for (size_t at = lower.find(scheme); at < first; at = lower.find(scheme, at + 1)) {
      const std::string_view after = text.substr(at + scheme.size());
      const auto follows = [&](std::string_view mark) { return after.starts_with(mark); };
      if ((at == 0 || !is_latin(text[at - 1])) && std::ranges::any_of(marks, follows)) first = at;
    }
  }
  return first;
}

/// One slash is enough, since libraries of paths join two into one.
size_t find_address(std::string_view text) {
  return text.find(":/") == kNowhere ? kNowhere : find_scheme(text, {":/"});
}

/// Whether `first` occurs, and `second` after it.
bool has_in_turn(std::string_view text, std::string_view first, char second) {
  return text.find(second, text.find(first)) != kNowhere;
}

enum Likeness : uint8_t { kNoHost, kBareName, kDottedName, kNumericHost };

/// How much the text looks like a host with perhaps a port, and not like a piece of a password.
Likeness likeness_of(std::string_view place) {
  const bool is_ipv6 = place.starts_with('[') && place.find(']') != kNowhere;
  const std::string_view host = place.substr(0, is_ipv6 ? place.find(']') + 1 : place.find(':'));
  const std::string_view port = place.substr(host.size());
  if (!port.empty() &&
      (port[0] != ':' || port.size() < 2 || port.size() > 6 || !std::ranges::all_of(port.substr(1), is_decimal)))
    return kNoHost;
  if (is_ipv6) return std::ranges::count(host, ':') >= 2 ? kNumericHost : kNoHost;
  if (place.empty() || !std::ranges::all_of(host, is_in_host) || undisguised(host) != host) return kNoHost;
  if (!port.empty() && std::ranges::count(kUsualUsers, in_lower_case(host)) > 0) return kNoHost;
  const auto dots = std::ranges::count(host, '.');
  if (host == "localhost" || (dots == 3 && host.find_first_not_of("0123456789.") == kNowhere)) return kNumericHost;
  return dots > 0 ? kDottedName : kBareName;
}

struct AddressParts {
  std::string_view lead;   ///< Such as "rtsp://".
  std::string_view user;   ///< With the password and the last "@".
  std::string_view place;  ///< Empty if it is unclear where the host is, and so where the password ends.
  std::string_view rest;
};

/// The scheme and its slashes, however they were typed.
std::string_view lead_of(std::string_view name) {
  if (const size_t end = name.find("://"); end != kNowhere && end == name.find_first_of(":@?="))
    return name.substr(0, end + 3);
  const size_t letters = std::ranges::find_if_not(name, is_latin) - name.begin();
  const std::string_view lead = name.substr(0, name.find_first_not_of(":;/\\", letters));
  return lead.size() >= letters + 2 ? lead : "";
}

/// People paste passwords unescaped, so the host may follow any "@", or none. The likeliest one wins.
AddressParts parts_of(std::string_view name) {
  const std::string_view lead = lead_of(name), text = name.substr(lead.size());
  AddressParts parts = {.lead = lead};
  if (name.size() > kLongestAddress) return parts;
  Likeness best = kNoHost;
  bool is_clear = false;
  size_t start = 0;
  do {
    const std::string_view user = text.substr(0, start);
    const std::string_view place = text.substr(start, text.find_first_of("/\\?# \t\"'", start) - start);
    const Likeness likeness = likeness_of(place);
    // Once a host is found, an "@" in a parameter, or in a path with no password before it, is usually just that.
    const bool is_in_parameter = parts.rest.find('=') < user.size() - parts.user.size() - parts.place.size();
    const bool is_incidental =
        best != kNoHost && likeness != kNumericHost &&
        (user.find(':') == kNowhere || (is_in_parameter && (best != kBareName || parts.user.empty())));
    if (likeness > best && !is_incidental) {
      is_clear = !is_in_parameter || best == kBareName;
      parts = {lead, user, place, text.substr(start + place.size())};
      best = likeness;
    } else if (!is_incidental && best != kNumericHost) {
      is_clear = false;
    }
    start = text.find('@', start) + 1;
  } while (start != 0);
  // In "me:1234/10.0.0.1/a", the slash stands for an "@".
  if (best == kBareName && parts.user.empty() && parts.place.find(':') != kNowhere && parts.rest.starts_with('/'))
    is_clear &= likeness_of(parts.rest.substr(1, parts.rest.find('/', 1) - 1)) != kNumericHost;
  return is_clear ? parts : AddressParts{.lead = lead};
}

/// What `follows_secret` may be the rest of a password with an "&" in it, so only a small number passes there.
bool is_harmless_parameter(std::string_view parameter, bool follows_secret) {
  const size_t equals = parameter.find('=');
  const std::string_view value = parameter.substr(equals + 1);
  return equals != kNowhere &&
         std::ranges::count(kHarmlessParameters, in_lower_case(parameter.substr(0, equals))) > 0 &&
         (follows_secret ? value.size() <= 2 && std::ranges::all_of(value, is_decimal)
                         : std::ranges::all_of(value, is_in_host));
}

bool leads_to_secret(std::string_view segment) {
  const std::string lower = in_lower_case(segment);
  return lower.find(':') != kNowhere || lower.find("passw") != kNowhere || lower.find("pwd") != kNowhere ||
         std::ranges::count(kSecretSegments, lower) > 0;
}

/// Some cameras take their parameters in the path, as in "/user=admin&password=secret&channel=1" or
/// "/user/admin/password/secret". A list's line may go on with other columns.
std::string harmless_part(std::string_view typed) {
  const std::string plain = undisguised(typed);
  const std::string_view rest = std::string_view(plain).substr(0, plain.find_first_of(" \t,|"));
  size_t end = std::min(rest.find_first_of("?#&;"), rest.size());
  if (const size_t equals = rest.find('='); equals < end) end = rest.rfind('/', equals) + 1;
  for (size_t start = 0, stop = 0; start < end; start = stop + 1) {
    stop = std::min(rest.find_first_of("/\\", start), end);
    if (leads_to_secret(rest.substr(start, stop - start))) return std::string(rest.substr(0, start));
  }
  std::string shown(rest.substr(0, end));
  const char* separator = shown.ends_with('/') && !rest.substr(end).starts_with('?') ? "" : "?";
  bool follows_secret = false;
  for (size_t start = end, stop = 0; start < rest.size(); start = stop + 1) {
    stop = std::min(rest.find_first_of("?&;", start), rest.size());
    const std::string_view parameter = rest.substr(start, stop - start);
    const bool is_harmless = is_harmless_parameter(parameter, follows_secret);
    follows_secret |= !is_harmless && !parameter.empty();
    if (!is_harmless) continue;
    shown += separator + std::string(parameter);
    separator = "&";
  }
  return shown;
}

std::string shown_form(std::string_view name) {
  const AddressParts parts = parts_of(name);
  if (parts.place.empty()) return format("{}***", parts.lead);
  return format("{}{}{}", parts.lead, parts.place, harmless_part(parts.rest));
}

std::string percent_escaped(std::string_view text, std::string_view special) {
  return join(text, "", [&](char c) {
    return special.find(c) == kNowhere ? std::string(1, c) : format("%{:02X}", static_cast<int>(c));
  });
}

std::string url_of(std::string_view scheme, const AddressParts& parts) {
  const size_t value = std::min(parts.rest.find('='), parts.rest.size());
  return format("{}://{}{}{}{}", scheme, percent_escaped(parts.user, "/\\?#[] "), parts.place,
                parts.rest.substr(0, value), percent_escaped(parts.rest.substr(value), "# "));
}

/// The runs of characters that `belongs` takes, and those between them, in turn.
template <class Belongs>
std::vector<std::string_view> runs_of(std::string_view text, Belongs belongs) {
  std::vector<std::string_view> runs;
  while (!text.empty()) {
    const auto end = std::ranges::find_if(text, [&](char c) { return belongs(c) != belongs(text[0]); });
    runs.emplace_back(text.begin(), end);
    text.remove_prefix(runs.back().size());
  }
  return runs;
}

}  // namespace

bool is_address(std::string_view name) {
  const size_t end = name.find("://");
  return end != kNowhere && std::ranges::count(kSchemes, in_lower_case(name.substr(0, end))) > 0;
}

bool resembles_address(std::string_view name) {
  const std::string plain = in_lower_case(undisguised(name));
  if (plain.find_first_of(":=") == kNowhere) return false;
  if (is_address(name)) return true;
  // A path from the root or from "." has no host before it.
  const size_t host = plain.starts_with("//") ? 2 : plain.find_first_not_of(" <\"'");
  const size_t after_host = host < plain.size() && is_in_word(plain[host]) ? plain.find_first_of("/?", host) : kNowhere;
  const std::string_view path = after_host == kNowhere ? "" : std::string_view(plain).substr(after_host);
  const bool has_parameters =
      has_in_turn(path, "?", '=') || has_in_turn(path, "pass", '=') || has_in_turn(path, "pwd", '=');
  const bool has_scheme = plain.find("://") != kNowhere || find_scheme(plain, {":", ";/", "//"}) == host;
  if (!has_scheme && !has_in_turn(plain, ":", '@') && !has_parameters) return false;
  std::error_code ignored;
  return !std::filesystem::exists(name, ignored);
}

std::string without_secrets(std::string_view name) {
  return resembles_address(name) ? shown_form(name) : std::string(name);
}

std::string with_address_cut(std::string_view text) {
  const size_t start = find_address(text);
  if (start == kNowhere) return std::string(text);
  const std::string_view address = text.substr(start);
  // Cameras that would be shown alike are numbered, as in "#2".
  const std::string_view unnumbered = address.substr(0, address.find_last_not_of("0123456789"));
  const std::string_view number = address.substr(unnumbered.size());
  if (number.starts_with('#') && number.size() <= 4 && shown_form(unnumbered) == unnumbered) return std::string(text);
  return std::string(text.substr(0, start)) + shown_form(address);
}

void refuse_address_as_folder(std::string_view path) {
  if (find_address(path) == kNowhere) return;
  fail(ErrorCode::kInvalidArgument, "{} is an address, where a folder is wanted. Check the order of the arguments.",
       quote(path));
}

std::string_view path_in_address(std::string_view address) {
  const std::string_view rest = parts_of(address).rest;
  return rest.substr(0, rest.find_first_of("?#"));
}

std::string scrubbed(std::string_view message, std::string_view address) {
  const std::string url = url_of("", parts_of(address)), shown = shown_form(address);
  std::set<std::string_view> secrets;
  for (const std::string_view form : {address, std::string_view(url)}) {
    for (const std::string_view word : runs_of(form, is_in_word))
      if (is_in_word(word[0])) secrets.insert(word);
  }
  for (const std::string_view word : runs_of(shown, is_in_word)) secrets.erase(word);
  // A playlist or a redirection brings other addresses, and a message may quote only a piece of ours.
  const std::string text = join(runs_of(message, [](char c) { return c == ' '; }), "", [](std::string_view run) {
    return run.find("://") == kNowhere ? std::string(run) : shown_form(run);
  });
  return join(runs_of(text, is_in_word), "",
              [&](std::string_view word) { return secrets.contains(word) ? "***" : word; });
}

StreamAddress parse_address(std::string_view name) {
  if (!is_address(name)) {
    fail(ErrorCode::kInvalidArgument, "{} is neither a file nor an address. An address starts with one of {}.",
         quote(shown_form(name)),
         join(kSchemes, ", ", [](std::string_view scheme) { return format("{}://", scheme); }));
  }
  const AddressParts parts = parts_of(name);
  if (parts.place.empty() || std::ranges::any_of(name, is_control)) {
    fail(ErrorCode::kInvalidArgument,
         "cannot tell which part of the address {} is the host. Write it as {}USER:PASSWORD@HOST:PORT/PATH, in at most "
         "{} characters, with %40 for any other @.",
         quote(format("{}***", parts.lead)), parts.lead, kLongestAddress);
  }
  StreamAddress address = {.scheme = in_lower_case(name.substr(0, name.find("://")))};
  address.prefers_udp = address.scheme == kRtspOverUdp;
  if (address.prefers_udp) address.scheme = "rtsp";
  address.url = url_of(address.scheme, parts);
  return address;
}

}  // namespace tenon
