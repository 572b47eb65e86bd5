// A document as one HTML file: heading, navigation, sections, and the embedded style and script.
#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "eaves/base/embedded.h"
#include "eaves/render/document.h"
#include "pieces.h"

namespace eaves {
std::span<const EmbeddedFile> html_files();
}

namespace eaves::render {
namespace {

constexpr std::size_t kLabelLength = 60;

Markup prose(Name tag, std::string_view style, std::string_view text) {
  Markup out;
  if (!text.empty()) out.element(tag, {{"class", style}}, clip(text, kSentenceLength));
  return out;
}

/// Adds `text` with each `--flag` as code, which a browser does not break after its dashes.
Markup& with_flags(Markup& out, std::string_view text) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz-";
  for (std::size_t at = text.find("--"); at != std::string_view::npos; at = text.find("--")) {
    const std::size_t end = std::min(text.find_first_not_of(kLetters, at), text.size());
    if (end > at + 2 && (at == 0 || text[at - 1] == ' ')) {
      out.text(text.substr(0, at)).element("code", {}, text.substr(at, end - at));
    } else {
      out.text(text.substr(0, end));
    }
    text.remove_prefix(end);
  }
  return out.text(text);
}

/// A digest in hexadecimal, as a security policy spells it.
std::string base64_of_hex(std::string_view hex) {
  constexpr std::string_view kHex = "0123456789abcdef";
  constexpr std::string_view kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string out;
  std::size_t bits = 0;
  unsigned held = 0;
  for (const char digit : hex) {
    bits = bits << 4U | kHex.find(digit);
    held += 4;
    if (held >= 6) out += kBase64[bits >> (held -= 6) & 63U];
  }
  if (held > 0) out += kBase64[bits << (6 - held) & 63U];
  return out.append((4 - out.size() % 4) % 4, '=');
}

Markup head(const Document& document) {
  const auto digest = [](std::string_view file) { return base64_of_hex(embedded_content(html_files(), file)); };
  const std::string policy = fmt::format(
      "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; base-uri 'none'; form-action 'none'",
      digest("report.js.sha256"), digest("report.css.sha256"));
  Markup out;
  out.lone("meta", {{"charset", "utf-8"}})
      .lone("meta", {{"http-equiv", "Content-Security-Policy"}, {"content", policy}})
      .lone("meta", {{"name", "viewport"}, {"content", "width=device-width, initial-scale=1"}})
      .element("title", {},
               fmt::format("{} · eaves {}", clip(document.subject.empty() ? "" : document.subject.front()),
                           clip(document.kind, kLabelLength)));
  return out;
}

class Page final : public Writer {
 public:
  explicit Page(std::size_t limit) : Writer(View::Page, limit) {}

  Markup take() && { return std::move(out_); }

  void heading(std::string_view text) override { out_.append(prose("h3", "", text)); }
  void paragraph(std::string_view text) override { out_.append(prose("p", "", text)); }
  void fact(std::string_view /*label*/, std::string_view text) override { out_.append(with_code("", text)); }
  void note(std::string_view text) override { out_.append(with_code("note", text)); }
  void absent(std::string_view text) override { out_.append(with_code("absent", text)); }

  void left_out(std::size_t shown, std::size_t count, std::string_view plural, std::string_view where) override {
    if (shown >= count) return;
    out_.append(with_code("note left-out",
                          fmt::format("This file holds {} of {} {}. {}", format_count(static_cast<std::int64_t>(shown)),
                                      format_count(static_cast<std::int64_t>(count)), plural, where)));
  }

  void list(std::span<const Item> items) override {
    out_.open("ol", {{"class", "findings"}});
    for (const Item& item : items) {
      out_.open("li").open("p", {{"class", "gain"}}).element("b", {}, item.figure).text(item.detail).close();
      out_.open("div").append(prose("p", "", item.text)).append(with_code("advice", item.advice));
      if (item.span) {
        const std::string span = fmt::format("{},{}", item.span->first, item.span->second);
        out_.element("a", {{"class", "focus"}, {"href", "#timeline"}, {"data-span", span}}, "Show on the timeline");
      }
      out_.close().close();
    }
    out_.close();
  }

  void warnings(std::span<const std::string> all) {
    if (all.empty()) return;
    out_.open("ul", {{"class", "warnings"}});
    for (const std::string& each : all.first(std::min(limit(), all.size())))
      out_.open("li").append(with_code("", each)).close();
    out_.close();
    left_out(limit(), all.size(), "warnings", "--json writes them all.");
  }

  void command(std::string_view label, std::span<const std::string> words) override {
    heading(label);
    out_.open("p", {{"class", "command"}});
    for (const std::string& word : words) out_.element("code", {}, word).text(" ");
    out_.close();
  }

  void table(const Table& table) override { out_.append(draw(table)); }

  void tables(std::span<const Table> tables) override {
    out_.open("div", {{"class", "beside"}});
    for (const Table& each : tables) table(each);
    out_.close();
  }

  void group(std::string_view title, bool unfolded, const std::function<void()>& contents) override {
    out_.open("details", {{"class", "group"}, {"open", unfolded ? "open" : ""}});
    out_.element("summary", {}, clip(title, kSentenceLength));
    contents();
    out_.close();
  }

  void chart(const std::function<Markup()>& drawing) override { out_.append(drawing()); }

 private:
  Markup out_;
};

struct DrawnSection {
  std::string_view id;
  std::string title;
  Markup body;
};

std::vector<DrawnSection> sections_of(const Document& document) {
  constexpr std::size_t kMostWarnings = 40;
  constexpr std::size_t kWarningBytes = 20'000;
  const auto fitted = [](std::size_t bytes, std::size_t most, const auto& write) {
    return fit(bytes, most, [&](std::size_t limit) {
      Page page(limit);
      write(page);
      return std::move(page).take();
    });
  };
  std::vector<DrawnSection> drawn;
  for (const Section& section : document.sections) {
    if (section.title.empty()) continue;
    Markup body = fitted(section.page_bytes, section.page_limit, section.write);
    if (!body.empty()) drawn.push_back({section.id, clip(section.title, kLabelLength), std::move(body)});
  }
  Markup warnings = fitted(kWarningBytes, kMostWarnings, [&](Page& page) { page.warnings(document.warnings); });
  if (!warnings.empty())
    drawn.insert(drawn.begin() + (drawn.empty() ? 0 : 1), {"warnings", "Warnings", std::move(warnings)});
  return drawn;
}

Markup navigation(const Document& document, std::span<const DrawnSection> sections) {
  Markup out;
  out.open("nav").element("a", {{"class", "brand"}, {"href", "#top"}}, "eaves");
  if (!document.alert.empty()) out.element("span", {{"class", "partial"}}, "PARTIAL");
  out.open("div", {{"class", "links"}});
  for (const DrawnSection& section : sections)
    out.element("a", {{"href", fmt::format("#{}", section.id)}}, section.title);
  out.close().element("button", {{"id", "theme"}, {"title", "Switch between light and dark"}}, "Theme").close();
  return out;
}

Markup header(const Document& document) {
  Markup out;
  out.open("header");
  for (const std::string& line : document.subject) out.append(prose("p", "subject", line));
  out.append(prose("h1", "", document.headline));
  if (!document.alert.empty()) {
    out.open("p", {{"class", "alert"}}).element("span", {{"class", "partial"}}, "PARTIAL");
    out.text(' ' + clip(document.alert, kSentenceLength)).close();
  }
  out.append(prose("p", "alert", document.caution));
  out.open("dl", {{"class", "figures"}});
  for (const KeyFigure& figure : document.figures) {
    out.open("div").element("dt", {}, clip(figure.label, kLabelLength));
    out.element("dd", {{"class", "value"}}, clip(figure.value, kLabelLength));
    out.element("dd", {}, clip(figure.detail, kLabelLength)).close();
  }
  out.close().close();
  return out;
}

}  // namespace

std::string as_page(const Document& document) {
  const std::vector<DrawnSection> sections = sections_of(document);
  Markup body = navigation(document, sections);
  body.open("main").append(header(document));
  for (const DrawnSection& section : sections)
    body.open("section", {{"id", section.id}}).element("h2", {}, section.title).append(section.body).close();
  body.close();
  return fmt::format(
      "<!doctype html>\n<html "
      "lang=\"en\"><head>{}<style>{}</style></head>\n<body>{}\n<script>{}</script></body></html>\n",
      head(document).str(), embedded_content(html_files(), "report.css"), body.str(),
      embedded_content(html_files(), "report.js"));
}

Markup with_code(std::string_view style, std::string_view text) {
  Markup out;
  if (text.empty()) return out;
  const std::string sentence = clip(text, kSentenceLength);
  std::string_view rest = sentence;
  out.open("p", {{"class", style}});
  while (std::ranges::count(rest, '`') >= 2) {
    const std::size_t start = rest.find('`');
    const std::size_t end = rest.find('`', start + 1);
    with_flags(out, rest.substr(0, start)).element("code", {}, rest.substr(start + 1, end - start - 1));
    rest.remove_prefix(end + 1);
  }
  return with_flags(out, rest).close();
}

}  // namespace eaves::render
