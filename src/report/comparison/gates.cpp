// The verdict and the gates, in words.
#include <fmt/core.h>

#include "../wording.h"
#include "eaves/base/text.h"
#include "eaves/report/comparison_report.h"
#include "wording.h"

namespace eaves::report {
namespace compared {
namespace {

using namespace analysis;

std::string source_of(const Evidence& evidence) {
  if (evidence.basis == Basis::Interleaved)
    return fmt::format("{} pairs of runs without the profiler", evidence.runs_a);
  const std::string runs = evidence.runs_a + evidence.runs_b == 2
                               ? "one run each"
                               : fmt::format("{} and {} runs", evidence.runs_a, evidence.runs_b);
  return fmt::format("steps {} the profiler, of {}", evidence.basis == Basis::Profiled ? "under" : "without", runs);
}

std::string_view what_would_settle(const Evidence& evidence) {
  if (evidence.doubt == Doubt::BusyMachine)
    return "A job was short of CPUs, so its times say little. Record again on an idle machine, or use --run.";
  if (evidence.doubt == Doubt::Profiler)
    return "The few steps without the profiler disagree with that. Record with --skip 10 to time more, or use --run.";
  if (evidence.basis == Basis::Interleaved) return "A larger --budget or a quieter machine would settle it.";
  return "To settle it, let eaves run both commands with --run, or give a folder of several runs for each.";
}

std::string count_sentence(const CountGate& gate) {
  constexpr EnumArray<Count, std::string_view, kCounts.size()> kNouns{
      {"peak memory", "matrix FLOPs", "kernels", "synchronizations"}};
  const auto text = [&](double value) {
    if (gate.count == Count::Memory) return format_size(value);
    return gate.count == Count::Flops ? format_si(value, "FLOP") : fmt::format("{:g}", value);
  };
  return fmt::format("{}: {} from {} to {}, with a limit of {:g}% more.", gate.tripped() ? "FAILED" : "Passed",
                     kNouns[gate.count], text(gate.a), text(gate.b), 100 * gate.limit);
}

}  // namespace

std::string verdict_sentence(const Comparison& comparison) {
  const Evidence& evidence = comparison.evidence;
  std::string text =
      fmt::format("{}: B's step is {:.3f} times A's ({:.3f} to {:.3f}), from {}.", to_string(comparison.verdict()),
                  evidence.ratio, evidence.low, evidence.high, source_of(evidence));
  text[0] = static_cast<char>(std::toupper(text[0]));
  const bool open = comparison.slower_limit ? !evidence.exceeds(*comparison.slower_limit).has_value()
                                            : comparison.verdict() == Verdict::Inconclusive;
  return open ? fmt::format("{} {}", text, what_would_settle(evidence)) : text;
}

}  // namespace compared

std::string gate_sentence(const analysis::Comparison& comparison) {
  std::vector<std::string> sentences;
  if (const std::optional<double> limit = comparison.slower_limit) {
    const std::optional<bool> exceeds = comparison.evidence.exceeds(*limit);
    sentences.push_back(fmt::format("{} more than {:g}% slower.",
                                    !exceeds   ? "Open, and so not failed: B may or may not be"
                                    : *exceeds ? "FAILED: B is"
                                               : "Passed: B is not",
                                    100 * *limit));
  }
  for (const analysis::CountGate& gate : comparison.gates) sentences.push_back(compared::count_sentence(gate));
  return joined(sentences, " ");
}

}  // namespace eaves::report
