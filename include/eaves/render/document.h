// A report as one document of sections. The terminal's summary, one section in depth, and the HTML page are views of
// it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "eaves/render/charts.h"
#include "eaves/render/table.h"

namespace eaves::render {

enum class View : std::uint8_t { Summary, Detail, Page };

/// An entry of a ranked list.
struct Item {
  std::string figure;  ///< Stands out beside the text.
  std::string detail;  ///< Explains the figure, on a page.
  std::string text;
  std::string advice;
  std::optional<std::pair<Nanoseconds, Nanoseconds>> span;  ///< A start and a duration on the page's TrackChart.
};

/// Takes the contents of a section; each renderer is one. Any text is safe to give, and an empty one is left out.
/// In facts, notes and advice, which are our own sentences, `backticks` mark code.
class Writer {
 public:
  Writer(View view, std::size_t limit) : view_(view), limit_(limit) {}
  virtual ~Writer() = default;

  [[nodiscard]] bool in_summary() const { return view_ == View::Summary; }
  [[nodiscard]] bool on_page() const { return view_ == View::Page; }
  /// The most entries that a list may have. The section cuts its lists to it, and calls left_out.
  [[nodiscard]] std::size_t limit() const { return limit_; }

  virtual void heading(std::string_view text) = 0;
  virtual void paragraph(std::string_view text) = 0;
  /// A terminal shows `label` in the margin. On a page, the section's title does that job.
  virtual void fact(std::string_view label, std::string_view text) = 0;
  /// Small print.
  virtual void note(std::string_view text) = 0;
  /// Stands in for data that is missing; say how to record it. The summary leaves it out.
  virtual void absent(std::string_view text) = 0;
  /// Says that a list was cut, if it was. `where` tells a page's reader how to get the rest.
  virtual void left_out(std::size_t shown, std::size_t count, std::string_view plural, std::string_view where) = 0;
  virtual void list(std::span<const Item> items) = 0;
  /// Can be pasted into a shell: it is broken only between `words`, and in a terminal after a backslash.
  virtual void command(std::string_view label, std::span<const std::string> words) = 0;
  virtual void table(const Table& table) = 0;
  /// Side by side if there is room.
  virtual void tables(std::span<const Table> tables) = 0;
  /// What `contents` writes, under a title that folds it away on a page.
  virtual void group(std::string_view title, bool unfolded, const std::function<void()>& contents) = 0;
  /// Only a page shows one; see charts.h and canvas.h.
  virtual void chart(const std::function<Markup()>& drawing) = 0;
  void chart(const Plot& plot) {
    chart([&] { return draw(plot); });
  }
  void chart(const StackedBars& bars) {
    chart([&] { return draw(bars); });
  }

 protected:
  void set_limit(std::size_t limit) { limit_ = limit; }

 private:
  View view_;
  std::size_t limit_;
};

struct Section {
  std::string id;
  std::string title;                   ///< A section without one, or with no contents, is not on the page.
  std::function<void(Writer&)> write;  ///< Called for each view, and again whenever the page lowers its limit.
  std::size_t page_limit = 1000;       ///< Lowered until the section fits in `page_bytes`.
  std::size_t page_bytes = 400'000;
};

/// A section as a terminal shows it.
struct Excerpt {
  std::string id;
  std::size_t limit = SIZE_MAX;
  std::string rest;  ///< Where the rest of a list is. If empty, lists are cut without a word.
};

/// A large number under a page's headline.
struct KeyFigure {
  std::string label;
  std::string value;
  std::string detail;
};

struct Document {
  std::string kind;                  ///< "profile", "comparison".
  std::string headline;              ///< The answer, in a sentence.
  std::vector<std::string> subject;  ///< What was measured, a line each. The first names the browser's tab.
  std::string alert;                 ///< If set, a page shows it beside a PARTIAL mark.
  std::string caution;               ///< If set, why the figures should not be taken at face value.
  /// A page lists them after its first section. Text leaves them to the caller, for standard error.
  std::vector<std::string> warnings;
  std::vector<KeyFigure> figures;
  std::vector<Section> sections;  ///< In the page's order.
  std::vector<Excerpt> summary;
};

struct TextStyle {
  std::size_t width = 120;  ///< In terminal columns.
  bool colour = false;
};

/// The headline, the subject and the excerpts of Document::summary.
std::string as_summary(const Document& document, const TextStyle& style);
/// The same as GitHub's Markdown, with the warnings.
std::string as_markdown(const Document& document);
/// One section in depth. Throws std::invalid_argument if there is none of that id.
std::string as_detail(const Document& document, const Excerpt& excerpt, const TextStyle& style);

/// One file, whose security policy allows its own script and style and nothing else. It takes at most 100 kB more
/// than its sections' `page_bytes`.
std::string as_page(const Document& document);

}  // namespace eaves::render
