#include "plain_scanner.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <utility>

#include "batch_parser.h"
#include "eaves/trace/reader.h"
#include "json_tokens.h"

namespace eaves::trace {
namespace {

constexpr std::size_t kLongestJoint = kParserPadding - 8;
constexpr std::size_t kMostJoints = 4096;

/// The position of the first quote, backslash, control character or byte beyond ASCII, or one at or past `end`.
std::size_t find_string_end(const char* text, std::size_t at, std::size_t end) {
  constexpr std::uint64_t kEach = 0x0101010101010101;
  for (std::uint64_t word = 0; at < end; at += sizeof word) {
    std::memcpy(&word, text + at, sizeof word);
    if constexpr (std::endian::native == std::endian::big) word = __builtin_bswap64(word);
    const std::uint64_t special =
        ((word ^ '"' * kEach) - kEach) | ((word ^ '\\' * kEach) - kEach) | (word - ' ' * kEach) | word;
    if ((special & 0x80 * kEach) != 0)
      return at + static_cast<std::size_t>(std::countr_zero(special & 0x80 * kEach)) / 8;
  }
  return at;
}

/// A call to memcmp costs more than a joint's few words.
[[gnu::always_inline]] inline bool starts_with(const char* text, std::string_view joint) {
  const auto word_at = [](const char* bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes, sizeof word);
    return word;
  };
  if (joint.size() < 8) return joint == std::string_view(text, joint.size());
  std::uint64_t differences = word_at(text + joint.size() - 8) ^ word_at(&joint[joint.size() - 8]);
  for (std::size_t at = 0; at + 8 < joint.size(); at += 8) differences |= word_at(text + at) ^ word_at(&joint[at]);
  return differences == 0;
}

}  // namespace

void PlainScanner::start(std::string_view json) {
  json_ = {json.data(), json.size() + kParserPadding};
  end_ = json.size();
  at_ = 0;
  last_ = 0;
}

Index PlainScanner::next_joint() {
  for (const Index follower : joints_[last_].followers) {
    if (follower == kNone) break;
    const std::string_view text = joints_[follower].text;
    if (!starts_with(&json_[at_], text) || at_ + text.size() >= end_) continue;
    at_ += text.size();
    return last_ = follower;
  }
  return learn_joint();
}

[[gnu::noinline]] Index PlainScanner::learn_joint() {
  const std::size_t start = at_;
  std::optional<Joint> joint = parse_joint();
  if (!joint || at_ - start > kLongestJoint) return kNone;
  // The same text means something else inside the arguments. The padding lets a key be compared with any other.
  const std::string_view text = json_.substr(start, at_ - start);
  const char place = joints_[last_].in_arguments ? 'a' : 'e';
  const StringId id = texts_.intern(std::string(text) + place + std::string(kParserPadding, ' '));
  if (id == joints_.size()) {
    joint->text = texts_[id].substr(0, text.size());
    if (!joint->ends_array) joint->key = texts_[id].data() + (joint->key - text.data());
    if (!joint->ends_array) joint->use = use_of_(joint->key, joint->in_arguments);
    joints_.push_back(*joint);
  }
  if (joints_.size() > kMostJoints) {
    *this = PlainScanner(use_of_);
    return kNone;
  }
  if (!joint->ends_array) {
    std::array<Index, 4>& followers = joints_[last_].followers;
    std::shift_right(followers.begin(), followers.end(), 1);
    followers.front() = id;
  }
  return last_ = id;
}

std::optional<Joint> PlainScanner::parse_joint() {
  Joint joint{.in_arguments = joints_[last_].in_arguments};
  if (last_ == 0 && !(take('[') && take('{'))) return std::nullopt;
  for (bool after_value = last_ != 0;;) {
    if (after_value) {
      joint.in_arguments = joint.in_arguments && !take('}');
      const bool ends_event = !joint.in_arguments && take('}');
      if (ends_event && std::exchange(joint.ends_event, true)) return std::nullopt;
      joint.ends_array = ends_event && take(']');
      if (joint.ends_array) return at_ == end_ ? std::optional(joint) : std::nullopt;
      if (!take(',') || (ends_event && !take('{'))) return std::nullopt;
    }
    at_ = skip_space(json_.substr(0, end_), at_);
    const std::size_t key = at_;
    if (!take_string()) return std::nullopt;
    joint.key = &json_[key + 1];
    const bool is_arguments = !joint.in_arguments && json_.substr(key, at_ - key) == R"("args")";
    if (!take(':')) return std::nullopt;
    if (!is_arguments) break;
    if (!take('{')) return std::nullopt;
    after_value = take('}');
    joint.in_arguments = !after_value;
  }
  at_ = skip_space(json_.substr(0, end_), at_);
  return joint;
}

bool PlainScanner::take(char letter) {
  at_ = skip_space(json_.substr(0, end_), at_);
  if (json_[at_] != letter) return false;
  ++at_;
  return true;
}

[[gnu::always_inline]] inline bool PlainScanner::take_string() {
  if (json_[at_] != '"') return false;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `end_` bounds it.
  const std::size_t close = find_string_end(json_.data(), at_ + 1, end_);
  if (close >= end_ || json_[close] != '"' || close - at_ > kMaxStringBytes) return false;
  at_ = close + 1;
  return true;
}

[[gnu::always_inline]] inline bool PlainScanner::take_scalar() {
  if (json_[at_] == '"') return take_string();
  const std::size_t start = at_;
  const auto is_past = [&] { return json_[at_] == ',' || json_[at_] <= ' ' || json_[at_] == '}' || json_[at_] == ']'; };
  at_ = skip_digits(json_, at_);
  if (is_past() && at_ > start && (json_[start] != '0' || at_ == start + 1)) return true;
  while (!is_past()) ++at_;
  const std::string_view token = json_.substr(start, at_ - start);
  return !token.empty() && (is_json_number(token) || is_json_literal(token));
}

std::string_view PlainScanner::next_value() {
  const std::size_t start = at_;
  bool valid = true;
  if (!at_list()) {
    valid = take_scalar();
  } else if (++at_; !take(']')) {
    do {
      at_ = skip_space(json_.substr(0, end_), at_);
      valid = take_scalar();
    } while (valid && take(','));
    valid = valid && take(']');
  }
  return valid ? std::string_view(&json_[start], at_ - start) : std::string_view();
}

std::string_view PlainScanner::next_unchecked_list() {
  const std::size_t start = at_;
  for (int depth = 0; at_ < end_;) {
    const char letter = json_[at_];
    if (letter == '"') {
      if (!take_string()) break;
      continue;
    }
    ++at_;
    depth += static_cast<int>(letter == '[') - static_cast<int>(letter == ']');
    if (depth == 0) return json_.substr(start, at_ - start);
  }
  return {};
}

}  // namespace eaves::trace
