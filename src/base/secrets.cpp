#include "eaves/base/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <filesystem>

#include "eaves/base/environment.h"
#include "eaves/base/text.h"

namespace eaves {
namespace {

constexpr std::string_view kMask = "***";
/// A shorter value is masked only beside its name: elsewhere it would match ordinary words.
constexpr std::size_t kShortestSearched = 6;
constexpr std::size_t kNowhere = std::string_view::npos;

/// Pieces of the text that was searched.
using Found = std::vector<std::string_view>;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_alphanumeric(char c) { return is_digit(c) || is_upper(c) || is_lower(c); }
bool is_name_letter(char c) { return is_alphanumeric(c) || c == '_' || c == '-' || c == '.'; }

std::string_view leading(std::string_view text, bool (*test)(char)) {
  return {text.begin(), std::ranges::find_if_not(text, test)};
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// "wandb.apiKey" gives wandb, api and key.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char before = '_';
  for (const char c : name) {
    if (is_upper(c) || is_lower(c)) {
      if (!(is_upper(before) || is_lower(before)) || (is_upper(c) && is_lower(before))) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(c));
    }
    before = c;
  }
  return words;
}

enum class Hint : std::uint8_t { None, Weak, Strong };

/// In machine learning a token is more often a piece of text, and a key a column's name.
bool names_credential(std::string_view qualifier, std::string_view noun, bool is_variable) {
  if (noun == "token") {
    return !is_one_of(qualifier,
                      {"bos",         "eos",   "eod",  "eot",   "pad",   "unk",   "sep",   "cls",   "mask",
                       "special",     "start", "end",  "stop",  "image", "video", "audio", "class", "placeholder",
                       "initializer", "per",   "next", "first", "last",  "max",   "min",   "num",   "unexpected"});
  }
  if (noun == "key") {
    return is_variable || is_one_of(qualifier, {"api", "access", "secret", "private", "auth", "license", "account",
                                                "app", "master", "encryption", "wandb", "openai", "comet", "hf"});
  }
  if (noun == "pass" || noun == "pwd" || noun == "pat") {
    return !(is_variable && qualifier.empty()) &&  // $PWD is a folder.
           !is_one_of(qualifier, {"forward", "backward", "per", "first", "second", "single", "multi", "two"});
  }
  const auto ends_noun = [&](std::string_view end) { return noun.ends_with(end); };
  return is_one_of(noun, {"auth", "authorization", "cookie", "credential", "credentials", "webhook"}) ||
         std::ranges::any_of(std::array{"password", "passwd", "passphrase", "secret", "apikey", "accesskey", "apitoken",
                                        "authtoken", "accesstoken", "hftoken"},
                             ends_noun);
}

Hint hint_in(std::string_view name) {
  constexpr std::size_t kLongestName = 100;
  const std::vector<std::string> words = words_of(name.substr(0, kLongestName));
  if (words.empty()) return Hint::None;
  const bool is_variable = std::ranges::none_of(name, is_lower);
  // API_KEY_PROD holds a key, and API_KEY_FILE does not.
  for (std::size_t at = 0; at < words.size(); ++at) {
    const bool last = at + 1 == words.size();
    if (!last && !is_one_of(words[at + 1], {"prod", "production", "dev", "staging", "test", "read", "write", "value"}))
      continue;
    if (names_credential(at > 0 ? words[at - 1] : "", words[at], is_variable)) return Hint::Strong;
  }
  const auto mentions_one = [](const std::string& word) {
    return names_credential("api", word, true) || is_one_of(word, {"sig", "signature", "login", "sas", "bearer"});
  };
  return std::ranges::any_of(words, mentions_one) ? Hint::Weak : Hint::None;
}

/// Whether it holds a long run of letters and digits that is no word and no number.
bool looks_random(std::string_view value) {
  constexpr std::size_t kShortestRun = 12;
  for (std::size_t at = 0; at < value.size(); ++at) {
    const std::string_view run = leading(value.substr(at), is_alphanumeric);
    const int kinds = static_cast<int>(std::ranges::any_of(run, is_digit)) +
                      static_cast<int>(std::ranges::any_of(run, is_upper)) +
                      static_cast<int>(std::ranges::any_of(run, is_lower));
    if (run.size() >= 2 * kShortestRun || (run.size() >= kShortestRun && kinds > 1)) return true;
    at += run.size();
  }
  return false;
}

bool is_secret(Hint hint, std::string_view value) {
  if (hint == Hint::Weak) return looks_random(value);
  return hint == Hint::Strong && !value.starts_with('$') &&
         !is_one_of(to_lower(value), {"", "true", "false", "none", "null", "yes", "no", "0", "1"});
}

bool has_provider_prefix(std::string_view word) {
  constexpr std::array kPrefixes{"hf_",   "api_org_", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-", "sk-",
                                 "xoxb-", "xoxp-",    "AKIA", "ASIA", "AIza", "eyJ",  "wandb_v1_",   "nvapi-", "dapi"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) {
    return word.starts_with(prefix) && looks_random(word.substr(prefix.size()));
  });
}

/// The value that starts `text`: up to its closing quote, or to the end of the word.
std::string_view value_at(std::string_view text) {
  const std::size_t escapes = std::min(text.find_first_not_of('\\'), text.size());
  text.remove_prefix(escapes);
  if (!text.starts_with('"') && !text.starts_with('\'')) return text.substr(0, text.find_first_of(" \t\r\n\"'&;,)}"));
  const std::string ends{text.front(), '\n'};
  text.remove_prefix(1);
  text = text.substr(0, text.find_first_of(ends));
  return escapes > 0 ? text.substr(0, text.find_last_not_of('\\') + 1) : text;
}

/// The secret, if any, that `name` introduces. `rest` follows the name.
std::string_view secret_after(std::string_view name, std::string_view rest) {
  // JSON inside a shell's quotes has its own quotes escaped.
  const std::string_view quoted = rest.substr(std::min(rest.find_first_not_of('\\'), rest.size()));
  if (quoted.starts_with("\":") || quoted.starts_with("':")) rest = quoted.substr(1);
  std::size_t start = rest.find_first_not_of(" \t=:");
  while (start != kNowhere && rest.substr(start).starts_with("\\\n")) start = rest.find_first_not_of(" \t", start + 2);
  if (start == 0 || start == kNowhere) return {};
  const std::string_view value = value_at(rest.substr(start));
  if (name == "Bearer" || name == "Basic") return name == "Bearer" || looks_random(value) ? value : "";
  const std::string_view separator = trim(rest.substr(0, std::min(start, rest.find('\\'))));
  if (separator.empty() && (!name.starts_with('-') || value.starts_with('-'))) return {};
  // "Invalid token: try again" is a sentence.
  const bool prose = separator == ":" && rest[start] != '"' && rest[start] != '\'' && rest[start] != '\\';
  return is_secret(std::min(hint_in(name), prose ? Hint::Weak : Hint::Strong), value) ? value : "";
}

/// The password of the URL that continues as `rest`, or a token that stands in place of the user.
std::string_view url_secret(std::string_view rest) {
  const std::string_view url = rest.substr(0, rest.find_first_of(" \t\r\n\"'"));
  std::string_view authority = url.substr(0, url.find_first_of("/?#"));
  const std::size_t colon = authority.substr(0, authority.find('@')).find(':');
  // People do not escape the slashes and at signs in a password.
  if (colon != kNowhere && !std::ranges::all_of(authority.substr(colon + 1), is_digit)) authority = url;
  const std::size_t at = authority.rfind('@');
  if (at == kNowhere) return {};
  if (colon < at) return authority.substr(colon + 1, at - colon - 1);
  return looks_random(authority.substr(0, at)) ? authority.substr(0, at) : "";
}

Found secrets_in_text(std::string_view text) {
  constexpr std::size_t kLongestValue = 8192;
  Found found;
  while (!text.empty()) {
    const std::string_view word = leading(text, is_name_letter);
    text.remove_prefix(std::max<std::size_t>(1, word.size()));
    if (word.empty()) continue;
    const std::string_view rest = text.substr(0, kLongestValue);
    if (has_provider_prefix(word)) found.push_back(word);
    const std::string_view secret = rest.starts_with("://") ? url_secret(rest.substr(3)) : secret_after(word, rest);
    if (!secret.empty()) found.push_back(secret);
  }
  return found;
}

/// A word of a command is one value, whatever it holds, unless a shell is to read it.
Found secrets_in_word(std::string_view before, std::string_view word) {
  Found found = secrets_in_text(word);
  if (before.starts_with('-') && !contains(before, "=") && !word.starts_with('-') && is_secret(hint_in(before), word)) {
    found.push_back(word);
  }
  const bool script = before.starts_with('-') && !before.starts_with("--") && before.ends_with('c');
  for (std::size_t equals = word.find('='); !script && equals != kNowhere; equals = word.find('=')) {
    const std::string_view name = word.substr(0, equals);
    word.remove_prefix(equals + 1);
    if (name.find_first_of(" ?{") != kNowhere) break;
    if (is_secret(hint_in(name), word)) found.push_back(word);
  }
  return found;
}

std::string with_masks(std::string_view text, Found found, std::span<const std::string> known) {
  for (const std::string& value : known) {
    for (std::size_t at = text.find(value); at != kNowhere; at = text.find(value, at + value.size())) {
      found.push_back(text.substr(at, value.size()));
    }
  }
  std::ranges::sort(found, {}, [](std::string_view piece) { return piece.begin(); });
  std::string out;
  auto copied = text.begin();
  for (const std::string_view piece : found) {
    if (piece.begin() >= copied) out.append(copied, piece.begin()).append(kMask);
    copied = std::max(copied, piece.end());
  }
  return out.append(copied, text.end());
}

/// The length of the home folder that starts `path`, or 0.
std::size_t home_length(std::string_view path) {
  static const std::array<std::string, 2> own = [] {
    std::error_code ignored;
    const std::filesystem::path home = environment_variable("HOME").value_or("");
    return std::array{(home / "").parent_path().string(), std::filesystem::canonical(home, ignored).string()};
  }();
  for (const std::string& home : own) {
    if (home.size() > 1 && path.starts_with(home) && leading(path.substr(home.size()), is_name_letter).empty()) {
      return home.size();
    }
  }
  path = leading(path, [](char c) { return c == '/' || is_name_letter(c); });
  for (const std::string_view parent : {"/home/", "/Users/"}) {
    const std::size_t at = path.find(parent);
    if (at != kNowhere) return std::min(path.find('/', at + parent.size()), path.size());
  }
  return 0;
}

}  // namespace

Secrets::Secrets(std::span<const std::string> command) {
  for (char* const* variable = environ; *variable != nullptr; ++variable) learn(std::array{std::string(*variable)});
  // Such a variable often names the file that holds the secret.
  std::erase_if(values_, [](const std::string& value) { return access(value.c_str(), F_OK) == 0; });
  learn(command);
}

void Secrets::learn(std::span<const std::string> command) {
  for (std::size_t index = 0; index < command.size(); ++index) {
    for (const std::string_view value : secrets_in_word(index > 0 ? command[index - 1] : "", command[index])) {
      if (value.size() >= kShortestSearched && std::ranges::find(values_, value) == values_.end()) {
        values_.emplace_back(value);
      }
    }
  }
}

std::string Secrets::masked(std::string_view text) const { return with_masks(text, secrets_in_text(text), values_); }

std::vector<std::string> Secrets::masked(std::span<const std::string> command) const {
  std::vector<std::string> words;
  for (std::size_t index = 0; index < command.size(); ++index) {
    const std::string& word = command[index];
    words.push_back(with_masks(word, secrets_in_word(index > 0 ? command[index - 1] : "", word), values_));
  }
  return words;
}

std::string without_home_folders(std::string_view text) {
  std::string out;
  for (std::size_t slash = text.find('/'); slash != kNowhere; slash = text.find('/')) {
    out += text.substr(0, slash);
    text.remove_prefix(slash);
    const std::size_t home = out.empty() || !is_name_letter(out.back()) ? home_length(text) : 0;
    out += home > 0 ? '~' : '/';
    text.remove_prefix(std::max<std::size_t>(1, home));
  }
  return out.append(text);
}

}  // namespace eaves
