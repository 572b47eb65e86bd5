#include "selection.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "eaves/analysis/scenario.h"
#include "eaves/base/error.h"
#include "eaves/base/spelling.h"
#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

struct NamedWork {
  std::string_view name;
  bool (*accepts)(const Activity&);
  WaitRule waits = WaitRule::Stay;
};

template <Line Wanted>
bool on_line(const Activity& activity) {
  return activity.line == Wanted;
}
template <MarkSet Wanted>
bool has_mark(const Activity& activity) {
  return activity.has(Wanted);
}
template <Phase Wanted>
bool in_phase(const Activity& activity) {
  return activity.phase == Wanted && activity.line != Line::Communication;
}
bool is_host_work(const Activity& activity) { return activity.line >= Line::Synchronization; }

constexpr auto kNamedWork = std::to_array<NamedWork>({
    {"input", on_line<Line::Input>},
    {"host", is_host_work},
    {"compute", on_line<Line::Compute>},
    {"communication", on_line<Line::Communication>},
    {"copies", on_line<Line::Copies>},
    {"dispatch", is_dispatch},
    {"python", is_long_python},
    {"small_ops", has_mark<mark::kSmall>},
    {"sync", on_line<Line::Synchronization>, WaitRule::GoWithTheWork},
    {"transfers", has_mark<mark::kTransfer>},
    {"gaps", on_line<Line::DeviceGaps>},
    {"bubble", has_mark<mark::kMessage>, WaitRule::Shrink},
    {"forward", in_phase<Phase::Forward>},
    {"backward", in_phase<Phase::Backward>},
    {"optimizer", has_mark<mark::kOptimizerStep>},
    {"loss", has_mark<mark::kLoss>},
    {"recomputation", has_mark<mark::kRecomputed>, WaitRule::GoWithTheWork},
    {"attention_scores", has_mark<mark::kAttentionScores>},
    {"attention_products", has_mark<mark::kAttentionProduct>},
    {"buffer_broadcast", has_mark<mark::kBufferBroadcast>, WaitRule::GoWithTheWork},
    {"compilation", has_mark<mark::kCompilation>},
    {"graph_breaks", has_mark<mark::kGraphBreak>},
});

enum class Scope : std::uint8_t { Operator, Kernel, Module, Range, Source, Collective };
struct Prefix {
  std::string_view text;
  Scope scope;
  std::string_view noun;
  std::string_view hint;
};
constexpr auto kPrefixes = std::to_array<Prefix>({
    {"op:", Scope::Operator, "operator", "`eaves analyze --show operators` lists them"},
    {"kernel:", Scope::Kernel, "kernel", "`eaves analyze --show kernels` lists them"},
    {"module:", Scope::Module, "module", "`eaves analyze --show modules` lists them"},
    {"range:", Scope::Range, "range", "`eaves analyze --show operators` lists them"},
    {"source:", Scope::Source, "source line", "`eaves analyze --show sources` lists them"},
    {"collective:", Scope::Collective, "collective", "`eaves analyze --show collectives` lists them"},
});

/// A WHAT, taken apart. With neither `named` nor `prefix`, it is all the work of `rank`.
struct Query {
  std::optional<std::int64_t> rank;
  const NamedWork* named = nullptr;
  const Prefix* prefix = nullptr;
  std::string_view pattern;
};

Query parse_query(std::string_view what) {
  constexpr std::string_view kRank = "rank:";
  Query query;
  if (what.starts_with(kRank)) {
    const std::size_t colon = what.find(':', kRank.size());
    query.rank = parse_integer(trim(what.substr(0, colon).substr(kRank.size())));
    if (!query.rank) throw UsageError(fmt::format("--faster: rank: needs a number, as in rank:3=2, not '{}'", what));
    if (colon == std::string_view::npos) return query;
    what.remove_prefix(colon + 1);
  }
  for (const Prefix& prefix : kPrefixes) {
    if (!what.starts_with(prefix.text)) continue;
    query.prefix = &prefix;
    query.pattern = trim(what.substr(prefix.text.size()));
    if (query.pattern.empty()) throw UsageError(fmt::format("--faster: {} needs a name or a pattern", prefix.text));
    return query;
  }
  query.named = std::ranges::find(kNamedWork, to_lower(what), &NamedWork::name);
  if (query.named != kNamedWork.end()) return query;
  std::vector<std::string_view> names;
  names.reserve(kNamedWork.size());
  for (const NamedWork& each : kNamedWork) names.push_back(each.name);
  const auto nearest = nearest_name(what, names);
  throw UsageError(fmt::format("--faster: '{}' is no kind of work{}. Give one of {}; rank:N; or a pattern after {}",
                               what, nearest ? fmt::format(" (did you mean {}?)", *nearest) : "", joined(names),
                               joined(kPrefixes, " ", &Prefix::text)));
}

/// `*` and `?` are wildcards. Brackets are common in names, and stand for themselves.
class Pattern {
 public:
  Pattern(std::string_view text, bool anywhere) {
    for (const char letter : text) glob_ += letter == '[' ? "[[]" : std::string(1, letter);
    if (anywhere) glob_ = '*' + glob_ + '*';
  }
  [[nodiscard]] bool matches(std::string_view name) const {
    return !name.empty() && fnmatch(glob_.c_str(), std::string(name).c_str(), FNM_NOESCAPE) == 0;
  }

  /// Also without its namespace.
  [[nodiscard]] bool matches_operator(std::string_view name) const {
    return matches(name) || (name.starts_with("aten::") && matches(name.substr(name.find("::") + 2)));
  }
  /// Also the path or the class of "blocks.0.attn (Attention)".
  [[nodiscard]] bool matches_module(std::string_view name) const {
    const std::size_t open = name.rfind(" (");
    return matches(name) || (open != std::string_view::npos && name.ends_with(')') &&
                             (matches(name.substr(0, open)) || matches(name.substr(open + 2, name.size() - open - 3))));
  }
  /// The function, or the end of the path with or without the line.
  [[nodiscard]] bool matches_source(const SourceLine& source) const {
    for (std::size_t from = 0; from != std::string::npos;) {
      if (matches(source.place().substr(from)) || matches(source.file.substr(from))) return true;
      from = source.file.find('/', from);
      if (from != std::string::npos) ++from;
    }
    // Tracebacks and editors give a longer path than the one that was recorded.
    const std::string_view given = glob_;
    return given.ends_with('/' + source.place()) || given.ends_with('/' + source.file) || matches(source.function);
  }

 private:
  std::string glob_;
};

/// For each node of a tree, whether it or an ancestor passes `test`.
std::vector<bool> within_matches(const auto& nodes, auto parent_of, auto test) {
  std::vector<bool> inside(nodes.size());
  for (Index at = 0; at < nodes.size(); ++at) {
    const Index parent = std::invoke(parent_of, nodes[at]);
    inside[at] = (parent != kNone && inside[parent]) || test(nodes[at]);
  }
  return inside;
}

std::vector<bool> matching_activities(const RankTasks& tasks, Scope scope, const Pattern& pattern, bool removes) {
  std::vector<bool> inside;
  Index Activity::* place = &Activity::call;
  if (scope == Scope::Operator || scope == Scope::Range) {
    inside = within_matches(tasks.calls, &NameNode::parent, [&](const NameNode& call) {
      return (scope == Scope::Operator || call.is_range) && pattern.matches_operator(tasks.names[call.name]);
    });
  } else if (scope == Scope::Module) {
    place = &Activity::module;
    inside = within_matches(tasks.modules, &NameNode::parent,
                            [&](const NameNode& module) { return pattern.matches_module(tasks.names[module.name]); });
  } else if (scope == Scope::Source) {
    place = &Activity::frame;
    inside = within_matches(tasks.frames, &Frame::caller,
                            [&](const Frame& frame) { return pattern.matches_source(frame.line); });
  } else {
    place = scope == Scope::Kernel ? &Activity::kernel : &Activity::name;
    for (StringId name = 0; name < tasks.names.size(); ++name) inside.push_back(pattern.matches(tasks.names[name]));
  }
  std::vector<bool> matching;
  matching.reserve(tasks.activities.size());
  for (const Activity& activity : tasks.activities) {
    // A faster operator still has to be launched.
    const bool only_launches = scope == Scope::Operator && !removes && activity.has(mark::kLaunches);
    const bool fits =
        scope == Scope::Collective ? activity.line == Line::Communication : activity.line != Line::DeviceGaps;
    matching.push_back(activity.*place != kNone && inside[activity.*place] && fits && !only_launches);
  }
  return matching;
}

std::vector<Index> activities_for(const Job& job, const Query& query, bool anywhere, bool removes) {
  std::vector<Index> found;
  for (const JobRank& rank : job.ranks()) {
    if (query.rank && query.rank != rank.profile->rank) continue;
    std::vector<bool> matching;
    if (query.prefix != nullptr)
      matching = matching_activities(rank.tasks, query.prefix->scope, {query.pattern, anywhere}, removes);
    for (Index at = 0; at < rank.tasks.activities.size(); ++at) {
      const Activity& activity = rank.tasks.activities[at];
      const bool wanted = query.prefix != nullptr  ? matching[at]
                          : query.named != nullptr ? query.named->accepts(activity)
                                                   : activity.line != Line::Communication;
      if (wanted && !activity.has(mark::kMarker)) found.push_back(rank.first_activity + at);
    }
  }
  return found;
}

}  // namespace

std::vector<std::string> named_work() {
  std::vector<std::string> names;
  names.reserve(kNamedWork.size());
  for (const NamedWork& each : kNamedWork) names.emplace_back(each.name);
  return names;
}

void check_what(std::string_view what) { parse_query(what); }

Selection select(const Job& job, std::string_view what, bool removes) {
  const Query query = parse_query(what);
  const auto is_wanted = [&](const JobRank& rank) { return query.rank == rank.profile->rank; };
  if (query.rank && std::ranges::none_of(job.ranks(), is_wanted))
    throw UsageError(fmt::format("--faster: there is no trace of rank {}", *query.rank));
  Selection selection{activities_for(job, query, false, removes)};
  if (query.named != nullptr) selection.waits = query.named->waits;
  if (query.prefix == nullptr) return selection;

  const Scope scope = query.prefix->scope;
  if (scope != Scope::Kernel && scope != Scope::Collective) selection.waits = WaitRule::GoWithTheWork;
  // Line 4 is no part of line 42.
  if (selection.activities.empty() && scope != Scope::Source)
    selection.activities = activities_for(job, query, true, removes);
  if (!selection.activities.empty()) return selection;
  throw UsageError(fmt::format("--faster: no {} that takes any time matches '{}'; {}", query.prefix->noun,
                               query.pattern, query.prefix->hint));
}

}  // namespace eaves::analysis
