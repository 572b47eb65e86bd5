#include "hubs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace eaves::solver {
namespace {

Hub cut(Problem& problem, int variable) {
  const int choices = problem.choices[variable];
  Hub hub{variable};
  std::map<int, int> copy_for;
  Table own{std::vector<double>(choices), std::vector<double>(choices)};
  std::vector<Term> terms;
  for (Term term : problem.terms) {
    if (term.first == variable && term.second == Term::kNone) {
      for (int i = 0; i < choices; ++i) {
        own.cost[i] += term.table->cost[i];
        own.memory[i] += term.table->memory[i];
      }
      continue;
    }
    if (term.first == variable || term.second == variable) {
      int& end = term.first == variable ? term.first : term.second;
      const auto [copy, added] = copy_for.emplace(term.first + term.second - variable, problem.choices.size());
      if (added) {
        hub.copies.push_back(copy->second);
        problem.choices.push_back(choices);
      }
      end = copy->second;
    }
    terms.push_back(std::move(term));
  }
  const auto copies = static_cast<double>(hub.copies.size());
  for (double& cost : own.cost) cost /= copies;
  // Rounded down, so that the shares of a solution that just fits cannot add up to more.
  for (double& memory : own.memory) memory = std::floor(memory / copies);
  const auto share = std::make_shared<const Table>(std::move(own));
  for (const int copy : hub.copies) terms.push_back({share, copy});
  problem.terms = std::move(terms);
  return hub;
}

}  // namespace

CutProblem cut_hubs(const Problem& problem, double largest_elimination) {
  CutProblem result{problem};
  for (;;) {
    result.schedule = schedule_of(result.problem, largest_elimination);
    if (result.schedule.hubs.empty()) return result;
    for (const int hub : result.schedule.hubs) result.hubs.push_back(cut(result.problem, hub));
  }
}

int usual_choice(const Hub& hub, const std::vector<int>& choice) {
  std::map<int, int> votes;
  for (const int copy : hub.copies) ++votes[choice[copy]];
  return std::ranges::max_element(votes, {}, &std::pair<const int, int>::second)->first;
}

Problem with_choice(Problem problem, int variable, int choice) {
  const std::size_t choices = problem.choices[variable];
  std::map<std::pair<const Table*, bool>, std::shared_ptr<const Table>> slices;
  std::vector<std::shared_ptr<const Table>> sliced;  // Keeps the addresses above in use.
  for (Term& term : problem.terms) {
    if (term.second == Term::kNone || (term.first != variable && term.second != variable)) continue;
    const bool is_first = term.first == variable;
    const int other = is_first ? term.second : term.first;
    std::shared_ptr<const Table>& slice = slices[{term.table.get(), is_first}];
    if (!slice) {
      Table table;
      const std::size_t count = problem.choices[other];
      for (std::size_t i = 0; i < count; ++i) {
        const std::size_t at = is_first ? (choice * count) + i : (i * choices) + choice;
        table.cost.push_back(term.table->cost[at]);
        table.memory.push_back(term.table->memory[at]);
      }
      slice = std::make_shared<const Table>(std::move(table));
      sliced.push_back(term.table);
    }
    term = {slice, other};
  }
  Table only{std::vector<double>(choices, kInfinity), std::vector<double>(choices)};
  only.cost[choice] = 0;
  problem.terms.push_back({std::make_shared<const Table>(std::move(only)), variable});
  return problem;
}

}  // namespace eaves::solver
