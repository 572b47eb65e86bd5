// A document's summary as Markdown, for a pull request.
#include <algorithm>

#include "eaves/base/text.h"
#include "eaves/render/document.h"

namespace eaves::render {
namespace {

/// Users' text must not become markup, a link, a mention or a reference to an issue.
std::string as_plain_markdown(std::string_view text) {
  std::string out;
  for (const char letter : printable(text)) {
    if (std::string_view("\\`*_[]<>|~&$!").find(letter) != std::string_view::npos) out += '\\';
    out += letter;
    if (letter == '@' || letter == '#' || (letter == '/' && out.ends_with(":/"))) out += "&#8203;";
  }
  return out;
}

class Markdown final : public Writer {
 public:
  Markdown() : Writer(View::Summary, 0) {}

  std::string write(const Document& document) && {
    heading(document.headline);
    paragraph(document.alert);
    paragraph(document.caution);
    for (const std::string& line : document.subject) out_ += "- " + as_plain_markdown(line) + '\n';
    out_ += '\n';
    for (const Excerpt& excerpt : document.summary) {
      set_limit(excerpt.limit);
      const auto section = std::ranges::find(document.sections, excerpt.id, &Section::id);
      if (excerpt.id != "more" && section != document.sections.end()) section->write(*this);
    }
    for (const std::string& warning : document.warnings) fact("Warning", warning);
    return std::move(out_);
  }

  void heading(std::string_view text) override { add("### ", text); }
  void paragraph(std::string_view text) override { add("", text); }
  void fact(std::string_view label, std::string_view text) override {
    add(label.empty() ? "" : "**" + as_plain_markdown(label) + ".** ", text);
  }
  void note(std::string_view text) override { add("", text); }
  void absent(std::string_view /*text*/) override {}
  void left_out(std::size_t /*shown*/, std::size_t /*count*/, std::string_view /*plural*/,
                std::string_view /*where*/) override {}
  void list(std::span<const Item> items) override {
    for (const Item& item : items) fact(item.figure, item.text + ' ' + item.advice);
  }
  void command(std::string_view label, std::span<const std::string> words) override { fact(label, joined(words, " ")); }
  void tables(std::span<const Table> all) override {
    for (const Table& each : all) table(each);
  }
  void group(std::string_view title, bool /*unfolded*/, const std::function<void()>& contents) override {
    heading(title);
    contents();
  }
  void chart(const std::function<Markup()>& /*drawing*/) override {}

  void table(const Table& table) override {
    if (table.rows.empty()) return;
    std::vector<Row> rows = table.rows;
    if (!table.footer.empty()) rows.push_back(table.footer);
    for (Row& row : rows) row.resize(table.columns.size());
    std::vector<std::string> lines(2 + rows.size(), "|");
    for (std::size_t at = 0; at < table.columns.size(); ++at) {
      const Column& column = table.columns[at];
      if (column.shown >= Shown::InDetail ||
          std::ranges::all_of(rows, [&](const Row& row) { return row[at].text.empty(); }))
        continue;
      lines[0] += ' ' + as_plain_markdown(column.title) + " |";
      lines[1] += column.holds == Holds::Number ? "--:|" : "---|";
      for (std::size_t row = 0; row < rows.size(); ++row)
        lines[2 + row] += ' ' + as_plain_markdown(clip(rows[row][at].text)) + " |";
    }
    out_ += joined(lines, "\n") + "\n\n";
  }

 private:
  void add(const std::string& lead, std::string_view text) {
    if (!text.empty()) out_ += lead + as_plain_markdown(text) + "\n\n";
  }

  std::string out_;
};

}  // namespace

std::string as_markdown(const Document& document) { return Markdown().write(document); }

}  // namespace eaves::render
