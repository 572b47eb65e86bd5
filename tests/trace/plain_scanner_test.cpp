#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>

#include "kineto/batch_parser.h"
#include "support/trace_text.h"

namespace eaves::trace {
namespace {

/// Everything that a parser makes of `json`, by text and not by id.
std::string rows_of(BatchParser& parser, std::string json) {
  const std::size_t size = json.size();
  json.append(kParserPadding, ' ');
  if (!parser.parse({json.data(), size})) return "refused";
  const auto& [names, details, threads] = parser.vocabulary();
  std::string rows = std::to_string(parser.batch().events);
  for (const HostEvent& row : parser.batch().host) {
    rows += fmt::format("\n{} {} {} {} {} {}", row.start, row.end, row.link, names[row.name], details[row.details],
                        threads[row.thread]);
  }
  for (const GpuEvent& row : parser.batch().gpu) {
    rows += fmt::format("\n{} {} {} {} {} {}", row.start, row.end, row.correlation, row.stream, names[row.name],
                        details[row.details]);
  }
  for (const MemoryEvent& row : parser.batch().memory)
    rows += fmt::format("\n{} {} {}", row.time, row.bytes, row.allocated);
  return rows;
}

TEST(PlainScanner, AgreesWithTheGeneralParserOnDamagedText) {
  test::TraceText text;
  text.op("aten::mm", 0, 9, test::mm(8, 16, 32)).op("empty", 10, 11).launch(12, 13).memory(14, -512, 64, 1024);
  text.kernel("k", 15, 20, 7, R"(, "grid": [1, 2.5, "x"], "dtype": "Float", "on": true, "Group size": null)");
  const std::string whole = text.text();
  const std::string clean = whole.substr(whole.find('['), whole.rfind(']') - whole.find('[') + 1);
  constexpr std::string_view kLetters = "{}[]\",: \n\\0179-.eEtx\x01\xff";
  std::mt19937 random(11);
  BatchParser fast;
  BatchParser general(false);
  int accepted = 0;
  for (int round = 0; round < 30'000; ++round) {
    std::string json = clean;
    for (int edits = round % 3; edits > 0; --edits) {
      const std::size_t at = random() % json.size();
      const std::size_t removed = random() % 3;
      json.replace(at, removed, random() % 2, kLetters[random() % kLetters.size()]);
    }
    const std::string rows = rows_of(general, json);
    ASSERT_EQ(rows_of(fast, json), rows) << json;
    accepted += rows == "refused" || json == clean ? 0 : 1;
  }
  EXPECT_GT(accepted, 3000);
}

}  // namespace
}  // namespace eaves::trace
