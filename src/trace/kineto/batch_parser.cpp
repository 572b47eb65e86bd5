#include "batch_parser.h"

#include <simdjson.h>

#include <cstring>
#include <string>

#include "eaves/base/text.h"
#include "eaves/trace/reader.h"
#include "json_tokens.h"
#include "plain_scanner.h"
#include "raw_event.h"

namespace eaves::trace {
namespace {

namespace od = simdjson::ondemand;

static_assert(kParserPadding >= simdjson::SIMDJSON_PADDING);

/// `key` points just past a key's opening quote, in padded input.
template <std::size_t Size>
bool is(const char* key, const char (&name)[Size]) {  // NOLINT(modernize-avoid-c-arrays): keeps the length constant.
  return std::memcmp(key, name, Size - 1) == 0 && key[Size - 1] == '"';
}

using Slot = std::string_view RawEvent::*;

Slot event_slot(const char* key) {
  switch (key[0]) {
    case 'p':
      if (is(key, "ph")) return &RawEvent::phase;
      return is(key, "pid") ? &RawEvent::pid : nullptr;
    case 't':
      if (is(key, "ts")) return &RawEvent::time;
      return is(key, "tid") ? &RawEvent::tid : nullptr;
    case 'c': return is(key, "cat") ? &RawEvent::category : nullptr;
    case 'n': return is(key, "name") ? &RawEvent::name : nullptr;
    case 'd': return is(key, "dur") ? &RawEvent::duration : nullptr;
    default: return nullptr;
  }
}

Slot argument_slot(const char* key) {
  switch (key[0]) {
    case 'c': return is(key, "correlation") || is(key, "connection_id") ? &RawEvent::correlation : nullptr;
    case 's': return is(key, "stream") ? &RawEvent::stream : nullptr;
    case 'd': return is(key, "device") ? &RawEvent::device : nullptr;
    case 'b': return is(key, "bytes") ? &RawEvent::bytes : nullptr;
    case 'w':
      if (is(key, "wait_on_stream")) return &RawEvent::on_stream;
      return is(key, "wait_on_cuda_event_record_corr_id") ? &RawEvent::recorded_by : nullptr;
    case 'B': return is(key, "Bytes") ? &RawEvent::bytes : nullptr;
    case 'A': return is(key, "Addr") ? &RawEvent::address : nullptr;
    case 'S': return is(key, "Sequence number") ? &RawEvent::sequence : nullptr;
    case 'F': return is(key, "Fwd thread id") ? &RawEvent::forward_thread : nullptr;
    case 'D':
      if (is(key, "Device Id")) return &RawEvent::device;
      return is(key, "Device Type") ? &RawEvent::device_type : nullptr;
    case 'T':
      if (is(key, "Total Allocated")) return &RawEvent::allocated;
      if (is(key, "Task Type")) return &RawEvent::task_type;
      return is(key, "Total Reserved") ? &RawEvent::reserved : nullptr;
    default: return nullptr;
  }
}

/// The letter under which `key` is kept among the details, or NUL.
char detail_letter(const char* key) {
  using namespace detail_key;
  switch (key[0]) {
    case 'I':
      if (is(key, "Input Dims") || is(key, "Input dims")) return kDims;
      if (is(key, "Input type")) return kTypes;
      if (is(key, "Input Strides")) return kStrides;
      return is(key, "In msg nelems") ? kInputElements : '\0';
    case 'C':
      if (is(key, "Concrete Inputs")) return kValues;
      return is(key, "Collective name") ? kCollective : '\0';
    case 'O': return is(key, "Out msg nelems") ? kOutputElements : '\0';
    case 'G': return is(key, "Group size") ? kGroupSize : '\0';
    case 'd': return is(key, "dtype") ? kDType : '\0';
    case 'k':
      if (is(key, "kernel")) return kKernel;
      if (is(key, "kernel_flop")) return kInductorFlops;
      return is(key, "kernel_num_gb") ? kInductorGigabytes : '\0';
    case 'f':
      if (is(key, "fused flops")) return kFlops;
      return is(key, "fused operators") ? kFusedOperators : '\0';
    case 'c': return is(key, "compulsory bytes") ? kBytes : '\0';
    case 'm': return is(key, "matrix flops") ? kMatrixFlops : '\0';
    case 'r':
      if (is(key, "registers per thread")) return kRegisters;
      return is(key, "recomputed flops") ? kRecomputedFlops : '\0';
    case 'g': return is(key, "grid") ? kGrid : '\0';
    case 'b': return is(key, "block") ? kBlock : '\0';
    case 'e': return is(key, "est. achieved occupancy %") ? kOccupancy : '\0';
    case 'P':
      if (is(key, "Process Group Name")) return kGroupName;
      return is(key, "Process Group Ranks") ? kGroupRanks : '\0';
    default: return '\0';
  }
}

KeyUse use_of_key(const char* key, bool in_arguments) {
  return in_arguments ? KeyUse{argument_slot(key), detail_letter(key)} : KeyUse{event_slot(key)};
}

/// The value's first token, without the white space after it.
[[gnu::always_inline]] inline std::string_view token_of(od::value& value) {
  std::string_view token = value.raw_json_token();
  while (!token.empty() && is_space(token.back())) token.remove_suffix(1);
  return token;
}

/// Calls `visit(key, value)` for each member until one returns false.
bool each_member(od::value& value, auto visit) {
  od::object object;
  if (value.get_object().get(object) != simdjson::SUCCESS) return false;
  for (auto member : object) {
    if (member.error() != simdjson::SUCCESS) return false;
    od::field& field = member.value_unsafe();
    if (!visit(field.key().raw(), field.value())) return false;
  }
  return true;
}

bool each_item(od::array& array, auto visit) {
  for (auto item : array) {
    if (item.error() != simdjson::SUCCESS || !visit(item.value_unsafe())) return false;
  }
  return true;
}

bool read_container(od::value& value, char bracket, int depth);

/// On-Demand checks only what is asked of it, so every value passes through here: damage must never go unreported.
/// `text` receives a string's content or a number's digits, and stays empty for anything else. Without
/// `escapes`, the input holds no backslash.
[[gnu::always_inline]] inline bool read_value(od::value& value, int depth, bool escapes, std::string_view& text) {
  const std::string_view token = token_of(value);
  if (token.empty()) return false;
  if (token[0] == '"') {
    if (token.size() < 2 || token.back() != '"') return false;
    text = token.substr(1, token.size() - 2);
    if (text.size() > kMaxStringBytes) check_string_length(text.size());
    return !escapes || text.find('\\') == kNowhere || value.get_string().get(text) == simdjson::SUCCESS;
  }
  if (token[0] == '[' || token[0] == '{') return read_container(value, token[0], depth + 1);
  const bool plain = token[0] != '0' && skip_digits(token, 0) == token.size();
  if (!plain && !is_json_number(token)) return is_json_literal(token);
  text = token;
  return true;
}

bool read_container(od::value& value, char bracket, int depth) {
  check_nesting(depth);
  std::string_view unused;
  const auto check = [&](od::value& inner) { return read_value(inner, depth, true, unused); };
  if (bracket == '{') return each_member(value, [&](const char*, od::value& inner) { return check(inner); });
  od::array array;
  return value.get_array().get(array) == simdjson::SUCCESS && each_item(array, check);
}

}  // namespace

class BatchParser::State {
 public:
  bool parse(std::string_view json) { return (uses_short_cut && scan_plain_text(json)) || parse_any_text(json); }

  Batch batch;
  Vocabulary vocabulary;
  bool uses_short_cut = true;
  bool keeps_launch_configs = false;

 private:
  void clear_batch() {
    batch.host.clear();
    batch.gpu.clear();
    batch.memory.clear();
    batch.frames.clear();
    batch.syncs.clear();
    batch.exact_lines = false;
    batch.events = 0;
    batch.recording_end = 0;
    batch.diagnostics = {};
  }

  bool scan_plain_text(std::string_view json) {
    clear_batch();
    details_.clear();
    scanner_.start(json);
    RawEvent event;
    for (Index id = scanner_.next_joint(); id != kNone; id = scanner_.next_joint()) {
      const Joint& joint = scanner_[id];
      if (joint.ends_event) {
        if (!add_event(event)) return false;
        event = {};
        details_.clear();
      }
      if (joint.ends_array) return true;
      const auto [slot, letter] = joint.use;
      const bool is_list = scanner_.at_list();
      const std::string_view token = letter != '\0' && is_list ? scanner_.next_unchecked_list() : scanner_.next_value();
      if (token.empty()) return false;
      if (letter != '\0') {
        if (token != R"("")" && !is_json_literal(token)) add_detail(letter, token);
      } else if (slot != nullptr && !is_list) {
        if (token[0] == '"') event.*slot = {token.data() + 1, token.size() - 2};
        if (token[0] == '-' || is_digit(token[0])) event.*slot = token;
      }
    }
    return false;
  }

  bool parse_any_text(std::string_view json) {
    clear_batch();
    escapes_ = json.find('\\') != kNowhere;

    od::document document;
    od::array events;
    const char* begin = json.data();
    if (parser_.iterate(begin, json.size(), json.size() + kParserPadding).get(document) != simdjson::SUCCESS ||
        document.get_array().get(events) != simdjson::SUCCESS ||
        !each_item(events, [this](od::value& event) { return read_event(event); })) {
      return false;
    }
    // A location remains only if the array closed before the end of the text.
    return document.current_location().error() == simdjson::OUT_OF_BOUNDS;
  }

  bool read_event(od::value& value) {
    RawEvent event;
    details_.clear();
    bool empty = true;
    const bool valid = each_member(value, [&](const char* key, od::value& field) {
      empty = false;
      if (is(key, "args") && token_of(field) == "{") {
        return each_member(field,
                           [&](const char* name, od::value& inner) { return read_argument(event, name, inner); });
      }
      std::string_view unused;
      const Slot slot = event_slot(key);
      return read_value(field, 1, escapes_, slot != nullptr ? event.*slot : unused);
    });
    if (empty) batch.diagnostics.add(Fault::EmptyEvent);
    return valid && add_event(event);
  }

  bool add_event(RawEvent& event) {
    if (!intern_details(event)) return false;
    ++batch.events;
    rows_.add(event);
    return true;
  }

  void add_detail(char letter, std::string_view json) {
    if (letter < 'a' && !keeps_launch_configs) return;
    details_ += {details_.empty() ? '{' : ',', '"', letter, '"', ':'};
    details_ += json;
  }

  bool read_argument(RawEvent& event, const char* key, od::value& value) {
    std::string_view unused;
    const char letter = detail_letter(key);
    if (letter == '\0') {
      const Slot slot = argument_slot(key);
      return read_value(value, 2, escapes_, slot != nullptr ? event.*slot : unused);
    }
    std::string_view json = token_of(value);
    if (json == "[") {
      // Copied unread; each distinct text is checked once, when it is interned.
      od::array array;
      if (value.get_array().get(array) != simdjson::SUCCESS || array.raw_json().get(json) != simdjson::SUCCESS) {
        return false;
      }
    } else if (!read_value(value, 2, escapes_, unused)) {
      return false;
    } else if (unused.empty()) {
      return true;
    }
    add_detail(letter, trim(json));
    return true;
  }

  bool intern_details(RawEvent& event) {
    if (details_.empty()) return true;
    details_ += '}';
    event.details = vocabulary.details.intern(details_);
    if (event.details == valid_details_.size()) {
      valid_details_.push_back(false);  // In case the check throws.
      valid_details_.back() = check_details();
    }
    return valid_details_[event.details];
  }

  bool check_details() {
    const std::size_t size = details_.size();
    details_.append(kParserPadding, ' ');
    od::document document;
    od::value root;
    std::string_view unused;
    return details_parser_.iterate(details_.data(), size, details_.size()).get(document) == simdjson::SUCCESS &&
           document.get_value().get(root) == simdjson::SUCCESS && read_value(root, 1, true, unused);
  }

  PlainScanner scanner_{use_of_key};
  od::parser parser_;
  od::parser details_parser_;
  bool escapes_ = false;
  std::string details_;
  std::vector<bool> valid_details_{true};
  RowMaker rows_{batch, vocabulary};
};

BatchParser::BatchParser(bool short_cut) : state_(std::make_unique<State>()) { state_->uses_short_cut = short_cut; }
void BatchParser::keep_launch_configs() { state_->keeps_launch_configs = true; }
BatchParser::~BatchParser() = default;
bool BatchParser::parse(std::string_view json) { return state_->parse(json); }
const Batch& BatchParser::batch() const { return state_->batch; }
const Vocabulary& BatchParser::vocabulary() const { return state_->vocabulary; }

}  // namespace eaves::trace
