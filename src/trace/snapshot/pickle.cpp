#include "pickle.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "eaves/base/error.h"
#include "eaves/trace/reader.h"
#include "eaves/trace/snapshot.h"

namespace eaves::trace::pickle {
namespace {

using Kind = Value::Kind;

constexpr std::size_t kPieceBytes = std::size_t{1} << 20U;
constexpr std::int64_t kLargestInteger = std::int64_t{1} << 59;

// Python's pickletools has their meanings.
enum class Opcode : std::uint8_t {
  Mark = '(',
  Stop = '.',
  Pop = '0',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  BinUnicode = 'X',
  Append = 'a',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  EmptyList = ']',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  EmptyTuple = ')',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
  ShortBinUnicode = 0x8c,
  EmptySet = 0x8f,
  AddItems = 0x90,
  FrozenSet = 0x91,
  Memoize = 0x94,
  Frame = 0x95,
};
/// GLOBAL, INST, OBJ, REDUCE, BUILD, PERSID, BINPERSID, NEWOBJ, EXT1, EXT2, EXT4, NEWOBJ_EX and STACK_GLOBAL.
constexpr std::string_view kOpcodesThatRunCode = "cioRbPQ\x81\x82\x83\x84\x92\x93";

[[noreturn]] void throw_corrupt() { throw Error("the pickle is corrupt"); }

}  // namespace

class Input {
 public:
  explicit Input(Source& source) : source_(source) {}

  /// It lasts until the next call.
  std::string_view take(std::size_t count) {
    if (end_ - at_ < count) refill(count);
    at_ += count;
    return {&buffer_[at_ - count], count};
  }
  /// Little-endian, and of at most 8 bytes.
  std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    const std::string_view taken = take(bytes);
    for (std::size_t at = bytes; at-- > 0;) value = (value << 8U) | static_cast<std::uint8_t>(taken[at]);
    return value;
  }

 private:
  void refill(std::size_t count) {
    if (count > kMaxStringBytes)
      throw Error(fmt::format("a string is longer than the limit of {} MiB", kMaxStringBytes >> 20U));
    end_ -= at_;
    std::memmove(buffer_.data(), &buffer_[at_], end_);
    at_ = 0;
    buffer_.resize(std::max(buffer_.size(), count + 1));
    const std::size_t got = source_.read(&buffer_[end_], buffer_.size() - 1 - end_);
    end_ += got;
    total_ += static_cast<std::int64_t>(got);
    if (end_ < count) throw Error("the file is truncated; a snapshot cannot be read in part");
    if (total_ > kMaxSnapshotBytes)
      throw Error(fmt::format("larger than the limit of {} GiB", kMaxSnapshotBytes >> 30));
  }

  Source& source_;
  std::vector<char> buffer_ = std::vector<char>(kPieceBytes);  // One byte more than is filled, for `end_` to point at.
  std::size_t at_ = 0;
  std::size_t end_ = 0;
  std::int64_t total_ = 0;
};

class Machine {
 public:
  Machine(Source& source, Document& document) : input_(source), document_(document) {}

  Value run() {
    for (;;) {
      const auto opcode = static_cast<Opcode>(input_.number(1));
      if (opcode == Opcode::Stop) return top();
      step(opcode);
    }
  }

 private:
  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::Proto: input_.take(1); break;
      case Opcode::Frame: input_.take(8); break;
      case Opcode::Mark:
        if (marks_.size() == kMaxNesting) throw_corrupt();
        marks_.push_back(stack_.size());
        break;
      case Opcode::Pop: stack_.resize(last(1)); break;
      case Opcode::Memoize: remember(memo_.size()); break;
      case Opcode::BinPut: remember(input_.number(1)); break;
      case Opcode::LongBinPut: remember(input_.number(4)); break;
      case Opcode::BinGet: recall(input_.number(1)); break;
      case Opcode::LongBinGet: recall(input_.number(4)); break;
      case Opcode::None: push({}); break;
      case Opcode::BinFloat:
        input_.take(8);
        push({});
        break;
      case Opcode::NewTrue: push({Kind::Integer, 1}); break;
      case Opcode::NewFalse: push({Kind::Integer, 0}); break;
      case Opcode::BinInt1: push({Kind::Integer, static_cast<std::int64_t>(input_.number(1))}); break;
      case Opcode::BinInt2: push({Kind::Integer, static_cast<std::int64_t>(input_.number(2))}); break;
      case Opcode::BinInt: push_signed(4); break;
      case Opcode::Long1: push_signed(input_.number(1)); break;
      case Opcode::ShortBinUnicode:
      case Opcode::ShortBinBytes: push(document_.word(input_.take(input_.number(1)))); break;
      case Opcode::BinUnicode:
      case Opcode::BinBytes: push(document_.word(input_.take(input_.number(4)))); break;
      case Opcode::EmptyDict: push(make(Kind::Dictionary)); break;
      case Opcode::EmptyList:
      case Opcode::EmptySet:
      case Opcode::EmptyTuple: push(make(Kind::List)); break;
      case Opcode::Tuple1: make_tuple(last(1)); break;
      case Opcode::Tuple2: make_tuple(last(2)); break;
      case Opcode::Tuple3: make_tuple(last(3)); break;
      case Opcode::Tuple:
      case Opcode::FrozenSet: make_tuple(mark()); break;
      case Opcode::Append: extend(Kind::List, last(1)); break;
      case Opcode::Appends:
      case Opcode::AddItems: extend(Kind::List, mark()); break;
      case Opcode::SetItem: extend(Kind::Dictionary, last(2)); break;
      case Opcode::SetItems: extend(Kind::Dictionary, mark()); break;
      default: refuse(static_cast<char>(opcode));
    }
  }

  [[noreturn]] static void refuse(char opcode) {
    if (kOpcodesThatRunCode.find(opcode) == std::string_view::npos) throw_corrupt();
    throw Error("this pickle imports or calls Python code, which no memory snapshot does; none of it was run");
  }

  void count(std::size_t values = 1) {
    values_left_ -= static_cast<std::int64_t>(values);
    if (values_left_ < 0) throw Error(fmt::format("more values than the limit of {}", kMaxSnapshotValues));
  }
  void push(Value value) {
    constexpr std::size_t kDeepest = std::size_t{1} << 24U;
    if (stack_.size() == kDeepest) throw_corrupt();
    stack_.push_back(value);
  }
  [[nodiscard]] Value top() const { return stack_[last(1)]; }
  /// Where the last `count` values begin.
  [[nodiscard]] std::size_t last(std::size_t count) const {
    if (stack_.size() < count) throw_corrupt();
    return stack_.size() - count;
  }
  std::size_t mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) throw_corrupt();
    const std::size_t at = marks_.back();
    marks_.pop_back();
    return at;
  }

  void remember(std::size_t key) {
    if (key > memo_.size() + 1) throw_corrupt();
    for (; memo_.size() <= key; count()) memo_.push_back({});
    memo_[key] = top();
  }
  void recall(std::size_t key) {
    if (key >= memo_.size()) throw_corrupt();
    push(memo_[key]);
  }

  /// One that is too large to be an address or a time is kept as no number.
  void push_signed(std::size_t bytes) {
    if (bytes == 0 || bytes > 8) {
      input_.take(bytes);
      push(bytes == 0 ? Value(Kind::Integer, 0) : Value());
      return;
    }
    const std::size_t unused = 64 - (8 * bytes);
    const std::int64_t value = static_cast<std::int64_t>(input_.number(bytes) << unused) >> unused;
    push(value > -kLargestInteger && value < kLargestInteger ? Value(Kind::Integer, value) : Value());
  }

  Value make(Kind kind) {
    count();
    document_.containers_.push_back({});
    return {kind, static_cast<std::int64_t>(document_.containers_.size() - 1)};
  }

  void make_tuple(std::size_t first) {
    const Value tuple = make(Kind::List);
    move_into(tuple, first);
    push(tuple);
  }

  void extend(Kind kind, std::size_t first) {
    const bool in_pairs = (stack_.size() - first) % 2 == 0;
    if (first == 0 || stack_[first - 1].kind() != kind || (kind == Kind::Dictionary && !in_pairs)) throw_corrupt();
    move_into(stack_[first - 1], first);
  }

  /// Most containers are filled at once, and get just the room that they need. One that grows gets a power of two.
  void move_into(Value target, std::size_t first) {
    Column<Value>& values = document_.values_;
    Document::Container& container = document_.containers_[static_cast<std::size_t>(target.payload())];
    const std::size_t size = container.size + stack_.size() - first;
    if (container.size == 0) {
      count(size);
      container.first = static_cast<std::uint32_t>(values.size());
      for (const Value value : std::span(stack_).subspan(first)) values.push_back(value);
    } else {
      if (Index& room = rooms_[static_cast<std::uint64_t>(target.payload())]; room == kNone || room < size) {
        count(std::bit_ceil(size));
        room = static_cast<Index>(std::bit_ceil(size));
        const std::size_t old = std::exchange(container.first, static_cast<std::uint32_t>(values.size()));
        for (std::size_t at = 0; at < room; ++at) values.push_back(at < container.size ? values[old + at] : Value());
      }
      std::ranges::copy(std::span(stack_).subspan(first), values.begin() + container.first + container.size);
    }
    container.size = static_cast<std::uint32_t>(size);
    stack_.resize(first);
  }

  Input input_;
  Document& document_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  Column<Value> memo_;
  IndexMap rooms_;
  std::int64_t values_left_ = kMaxSnapshotValues;
};

Document::Document(Source& source) { root_ = Machine(source, *this).run(); }

std::string_view Document::text(Value value) const {
  return value.kind() == Kind::Text ? texts_[static_cast<StringId>(value.payload())] : "";
}

std::span<const Value> Document::contents(Value value, Kind kind) const {
  if (value.kind() != kind) return {};
  const Container& container = containers_[static_cast<std::size_t>(value.payload())];
  return std::span(values_.begin(), values_.size()).subspan(container.first, container.size);
}

std::span<const Value> Document::items(Value list) const { return contents(list, Kind::List); }

Value Document::member(Value dictionary, Value key) const {
  // A snapshot's have some twenty keys. A far larger one, named many times over, would take quadratic time.
  constexpr std::size_t kMostValues = 256;
  const std::span<const Value> pairs = contents(dictionary, Kind::Dictionary);
  for (std::size_t at = 0; at < std::min(pairs.size(), kMostValues); at += 2) {
    if (pairs[at] == key) return pairs[at + 1];
  }
  return {};
}

}  // namespace eaves::trace::pickle
