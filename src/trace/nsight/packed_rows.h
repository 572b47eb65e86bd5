// A table of integers in a few bytes a row, for recordings that are too long to hold as events.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace eaves::trace::nsight {

/// `Row` is a struct of std::int64_t, each within 2^53 of zero. Rows lie in blocks that know their columns' bounds, so
/// a search skips most blocks if the rows are roughly in order. A column holds its values, or the differences between
/// neighbours, in as many bits as their range needs.
template <class Row>
class PackedRows {
  static constexpr std::size_t kColumns = sizeof(Row) / sizeof(std::int64_t);
  using Cells = std::array<std::int64_t, kColumns>;
  static_assert(std::endian::native == std::endian::little);

 public:
  static constexpr std::size_t kRowsInABlock = 1024;

  class Block {
    using Columns = std::array<std::array<std::int64_t, kRowsInABlock>, kColumns>;

   public:
    explicit Block(std::span<const Row> rows) : size_(rows.size()) {
      Columns values;  // NOLINT(*-member-init)
      for (std::size_t at = 0; at < size_; ++at) {
        const auto cells = std::bit_cast<Cells>(rows[at]);
        for (std::size_t column = 0; column < kColumns; ++column) values[column][at] = cells[column];
      }
      std::size_t bits = 0;
      for (std::size_t column = 0; column < kColumns; ++column) bits += size_ * choose_coding(column, values[column]);
      words_.resize((bits / 64) + 2);
      bits = 0;
      for (std::size_t column = 0; column < kColumns; ++column) bits = write(codings_[column], values[column], bits);
    }

    [[nodiscard]] Row lowest() const { return std::bit_cast<Row>(lowest_); }
    [[nodiscard]] Row highest() const { return std::bit_cast<Row>(highest_); }
    [[nodiscard]] std::size_t size() const { return size_; }

    void each(auto&& visit) const {
      // A column that does not vary has only its first cell filled.
      Columns values;  // NOLINT(*-member-init)
      std::array<std::size_t, kColumns> masks{};
      for (std::size_t column = 0, bit = 0; column < kColumns; ++column) {
        values[column][0] = lowest_[column];
        masks[column] = codings_[column].width > 0 ? kRowsInABlock - 1 : 0;
        bit = read(codings_[column], values[column], bit);
      }
      [&]<std::size_t... Column>(std::index_sequence<Column...>) {
        for (std::size_t at = 0; at < size_; ++at)
          visit(std::bit_cast<Row>(Cells{values[Column][at & masks[Column]]...}));
      }(std::make_index_sequence<kColumns>());
    }

   private:
    struct Coding {
      std::int64_t base = 0;
      std::int64_t before_first = 0;
      std::uint32_t width = 0;
      bool differences = false;
    };

    /// Returns its width.
    std::size_t choose_coding(std::size_t column, std::span<const std::int64_t> values) {
      std::int64_t low = values[0];
      std::int64_t high = low;
      std::int64_t least_rise = 0;
      std::int64_t most_rise = 0;
      const bool varies = std::memcmp(values.data(), values.data() + 1, (size_ - 1) * sizeof low) != 0;
      for (std::size_t at = 1; varies && at < size_; ++at) {
        low = std::min(low, values[at]);
        high = std::max(high, values[at]);
        least_rise = std::min(least_rise, values[at] - values[at - 1]);
        most_rise = std::max(most_rise, values[at] - values[at - 1]);
      }
      lowest_[column] = low;
      highest_[column] = high;
      const bool differences = most_rise - least_rise < high - low;
      const auto range = static_cast<std::uint64_t>(std::min(most_rise - least_rise, high - low));
      codings_[column] = {differences ? least_rise : low, values[0], static_cast<std::uint32_t>(std::bit_width(range)),
                          differences};
      return codings_[column].width;
    }

    /// These return the first bit of the next column.
    std::size_t write(Coding coding, std::span<const std::int64_t> values, std::size_t bit) {
      std::int64_t previous = coding.before_first;
      std::uint64_t* words = words_.data();
      std::uint64_t word = words[bit / 64];
      for (const std::int64_t value : values.first(coding.width > 0 ? size_ : 0)) {
        const auto code = static_cast<std::uint64_t>(value - (coding.differences ? previous : 0) - coding.base);
        words[bit / 64] = word |= code << bit % 64;
        if (bit % 64 + coding.width >= 64) word = code >> (64 - bit % 64);
        previous = value;
        bit += coding.width;
      }
      words[bit / 64] = word;
      return bit;
    }

    std::size_t read(Coding coding, std::span<std::int64_t> values, std::size_t bit) const {
      const std::byte* bytes = std::as_bytes(std::span(words_)).data();
      const std::uint64_t mask = (std::uint64_t{1} << coding.width) - 1;
      std::int64_t previous = coding.before_first;
      for (std::int64_t& value : values.first(coding.width > 0 ? size_ : 0)) {
        std::uint64_t word = 0;
        std::memcpy(&word, bytes + (bit / 8), sizeof word);
        const std::int64_t code = coding.base + static_cast<std::int64_t>((word >> bit % 8) & mask);
        value = previous = coding.differences ? previous + code : code;
        bit += coding.width;
      }
      return bit;
    }

    std::size_t size_;
    Cells lowest_{};
    Cells highest_{};
    std::array<Coding, kColumns> codings_;
    std::vector<std::uint64_t> words_;
  };

  void push_back(const Row& row) {
    waiting_.push_back(row);
    if (waiting_.size() < kRowsInABlock) return;
    blocks_.emplace_back(waiting_);
    waiting_.clear();
  }
  /// Only now do the last rows show.
  void flush() {
    if (!waiting_.empty()) blocks_.emplace_back(waiting_);
    waiting_ = std::vector<Row>();
  }

  [[nodiscard]] std::span<const Block> blocks() const { return blocks_; }
  std::span<Block> blocks() { return blocks_; }

  /// In the order in which they were added. `may_matter(lowest, highest)` says whether a block is worth unpacking.
  void each(auto may_matter, auto visit) const {
    for (const Block& block : blocks_) {
      if (may_matter(block.lowest(), block.highest())) block.each(visit);
    }
  }
  void each(auto visit) const {
    for (const Block& block : blocks_) block.each(visit);
  }

 private:
  std::vector<Block> blocks_;
  std::vector<Row> waiting_;
};

}  // namespace eaves::trace::nsight
