#include "schedule.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace eaves::solver {
namespace {

/// A function applied to particular variables.
struct Use {
  int function = 0;
  std::vector<int> variables;
  int elimination = -1;
};

struct Candidate {
  std::size_t degree = 0;
  double work = 0;
  int pattern = 0;  ///< Equal for variables whose elimination gives the same message.
  int variable = 0;

  bool operator<(const Candidate& other) const {
    return std::tie(degree, work, pattern, variable) <
           std::tie(other.degree, other.work, other.pattern, other.variable);
  }
};

std::size_t position_in(const std::vector<int>& items, int item) {
  return static_cast<std::size_t>(std::ranges::find(items, item) - items.begin());
}

class Scheduler {
 public:
  explicit Scheduler(const Problem& problem)
      : choices_(problem.choices), uses_of_(choices_.size()), neighbours_(choices_.size()), keys_(choices_.size()) {
    schedule_.variables = choices_.size();
    std::map<const Table*, int> known;
    for (const Term& term : problem.terms) {
      const auto [found, added] = known.emplace(term.table.get(), schedule_.functions.size());
      if (added) schedule_.functions.push_back({.table = term.table.get(), .entries = term.table->cost.size()});
      Use use{found->second, {term.first}};
      if (term.second != Term::kNone) use.variables.push_back(term.second);
      add(std::move(use));
    }
    for (int variable = 0; std::cmp_less(variable, choices_.size()); ++variable) enqueue(variable);
  }

  Schedule run(double largest_elimination) && {
    std::vector<int> batch;
    while (!queue_.empty()) {
      const Candidate first = *queue_.begin();
      if (first.degree > 2 && first.work > largest_elimination) {
        set_aside(queue_.rbegin()->variable);
        continue;
      }
      // Every layer takes its turn before a message from the model's end can make the layers differ.
      batch.clear();
      for (auto at = queue_.begin(); at != queue_.end() && at->pattern == first.pattern; ++at) {
        batch.push_back(at->variable);
      }
      for (const int variable : batch) {
        if (keys_[variable].pattern == first.pattern) eliminate(variable);
      }
    }
    schedule_.eliminations.push_back(eliminate_from(Term::kNone, finished_, {}, define(Term::kNone, finished_, {})));
    return std::move(schedule_);
  }

 private:
  void add(Use use) {
    const int index = static_cast<int>(uses_.size());
    for (const int variable : use.variables) uses_of_[variable].push_back(index);
    if (use.variables.empty()) finished_.push_back(index);
    uses_.push_back(std::move(use));
  }

  void enqueue(int variable) {
    std::vector<int>& uses = uses_of_[variable];
    const auto order = [&](int use) {
      return std::tuple(uses_[use].function, position_in(uses_[use].variables, variable), use);
    };
    std::ranges::sort(uses, [&](int a, int b) { return order(a) < order(b); });

    std::vector<int>& neighbours = neighbours_[variable];
    neighbours.clear();
    pattern_.assign(1, choices_[variable]);
    double work = choices_[variable];
    for (const int use : uses) {
      pattern_.push_back(-2 - uses_[use].function);
      for (const int other : uses_[use].variables) {
        if (other != variable && position_in(neighbours, other) == neighbours.size()) {
          neighbours.push_back(other);
          work *= choices_[other];
        }
        pattern_.push_back(other == variable ? -1 : static_cast<int>(position_in(neighbours, other)));
        pattern_.push_back(choices_[other]);
      }
    }
    const int pattern = patterns_.try_emplace(pattern_, patterns_.size()).first->second;
    keys_[variable] = {neighbours.size(), work, pattern, variable};
    queue_.insert(keys_[variable]);
  }

  int define(int variable, const std::vector<int>& uses, const std::vector<int>& neighbours) {
    Function message{.choices = variable == Term::kNone ? 1 : choices_[variable]};
    for (const int other : neighbours) {
      message.extents.push_back(choices_[other]);
      message.entries *= choices_[other];
    }
    for (const int index : uses) {
      const Use& use = uses_[index];
      Reading reading{use.function, 0, std::vector<std::size_t>(neighbours.size())};
      std::size_t stride = 1;
      for (std::size_t i = use.variables.size(); i-- > 0;) {
        const int other = use.variables[i];
        (other == variable ? reading.own_stride : reading.strides[position_in(neighbours, other)]) = stride;
        stride *= choices_[other];
      }
      message.readings.push_back(std::move(reading));
    }
    schedule_.functions.push_back(std::move(message));
    return static_cast<int>(schedule_.functions.size()) - 1;
  }

  [[nodiscard]] Elimination eliminate_from(int variable, const std::vector<int>& uses, std::vector<int> neighbours,
                                           int function) const {
    Elimination elimination{variable, function, std::move(neighbours)};
    for (const int use : uses) {
      if (uses_[use].elimination >= 0) elimination.children.push_back(uses_[use].elimination);
    }
    return elimination;
  }

  void eliminate(int variable) {
    queue_.erase(keys_[variable]);
    const std::vector<int> uses = std::move(uses_of_[variable]);
    const std::vector<int> neighbours = std::move(neighbours_[variable]);
    const auto [message, added] = messages_.try_emplace(keys_[variable].pattern);
    if (added) message->second = define(variable, uses, neighbours);
    schedule_.eliminations.push_back(eliminate_from(variable, uses, neighbours, message->second));

    add({message->second, neighbours, static_cast<int>(schedule_.eliminations.size()) - 1});
    for (const int other : neighbours) {
      std::erase_if(uses_of_[other], [&](int use) { return position_in(uses, use) < uses.size(); });
      queue_.erase(keys_[other]);
      enqueue(other);
    }
  }

  /// From here on only the graph's shape is followed, to find the other hubs in the same pass.
  void set_aside(int hub) {
    schedule_.hubs.push_back(hub);
    queue_.erase(keys_[hub]);
    for (const int use : uses_of_[hub]) std::erase(uses_[use].variables, hub);
    for (const int other : neighbours_[hub]) {
      queue_.erase(keys_[other]);
      enqueue(other);
    }
  }

  const std::vector<int>& choices_;
  Schedule schedule_;
  std::vector<Use> uses_;
  std::vector<int> finished_;
  std::vector<std::vector<int>> uses_of_;
  std::vector<std::vector<int>> neighbours_;
  std::vector<Candidate> keys_;
  std::set<Candidate> queue_;
  std::vector<int> pattern_;
  std::map<std::vector<int>, int> patterns_;
  std::map<int, int> messages_;
};

}  // namespace

void Function::locate(std::size_t entry, std::vector<std::size_t>& offsets) const {
  offsets.assign(readings.size(), 0);
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    const std::size_t choice = entry % extents[axis];
    entry /= extents[axis];
    for (std::size_t i = 0; i < readings.size(); ++i) offsets[i] += choice * readings[i].strides[axis];
  }
}

Schedule schedule_of(const Problem& problem, double largest_elimination) {
  return Scheduler(problem).run(largest_elimination);
}

}  // namespace eaves::solver
