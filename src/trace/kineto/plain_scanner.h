// A short cut for the usual text of a trace. Events repeat the text between their values, so each such joint is parsed
// once and afterwards only compared, which is about three times as fast as a general parser.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "eaves/base/index_map.h"
#include "eaves/base/string_pool.h"

namespace eaves::trace {

struct RawEvent;

/// Where a key's value goes: into a field of the event, among its details under a letter, or nowhere.
struct KeyUse {
  std::string_view RawEvent::* slot = nullptr;
  char letter = '\0';
};

/// The text from the end of one value to the start of the next.
struct Joint {
  std::string_view text;
  const char* key = nullptr;  ///< Just past the opening quote of the next value's key, in padded text.
  KeyUse use;
  bool ends_event = false;
  bool in_arguments = false;
  bool ends_array = false;
  std::array<Index, 4> followers{kNone, kNone, kNone, kNone};  ///< The joints that came next, the latest first.
};

/// Reads an array of objects whose members are scalars, flat lists, or an object `args` of the same. It gives up on
/// anything else, and on escapes and text that is not ASCII, so whatever it accepts is valid JSON.
class PlainScanner {
 public:
  using UseOfKey = KeyUse (*)(const char* key, bool in_arguments);
  explicit PlainScanner(UseOfKey use_of) : use_of_(use_of), joints_(1) {}

  /// `json` must be followed by kParserPadding blanks.
  void start(std::string_view json);

  /// Each gives kNone, or an empty token, to give up.
  Index next_joint();
  /// A scalar or a list, as it is written.
  std::string_view next_value();
  /// A list of any depth. The caller must check what is inside it.
  std::string_view next_unchecked_list();

  const Joint& operator[](Index joint) const { return joints_[joint]; }
  [[nodiscard]] bool at_list() const { return json_[at_] == '['; }

 private:
  Index learn_joint();
  std::optional<Joint> parse_joint();
  bool take(char letter);
  bool take_string();
  bool take_scalar();

  UseOfKey use_of_;
  std::string_view json_;  // With its padding.
  std::size_t end_ = 0;
  std::size_t at_ = 0;
  Index last_ = 0;  // Joint 0 stands for the start of the text.
  StringPool texts_;
  std::vector<Joint> joints_;  // By their ids among `texts_`.
};

}  // namespace eaves::trace
