// Turns a program on one mesh into numbers for the solver: a variable for each group, and a table for each link.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "eaves/solver/solver.h"
#include "lowering/prices.h"

namespace eaves::plan {

/// What is minimised, and over which strategies.
struct Goal {
  double per_compute_second = 0;
  double per_communication_second = 0;
  double per_byte = 0;
  /// For each halving of an operator by anything but the batch. It only breaks ties, towards the plain plan.
  double per_oddity = 0;
  /// If set, a group keeps only the strategies for which this is highest.
  std::function<double(const Pattern&, const Mesh&, const Strategy&)> preference;

  /// If set, a layout decides how weights are stored. They lie as they are used, and this share of their gradients'
  /// reduction counts.
  std::optional<double> gradient_share;

  /// Counted as memory for every byte that any operator has in flight, which steers the leanest plan away from them
  /// all.
  double in_flight_share = 0;
  InFlight least_in_flight{};
  InFlight most_in_flight{solver::kInfinity, solver::kInfinity};

  [[nodiscard]] double cost(double compute_seconds, double communication_seconds, double bytes) const {
    return (per_compute_second * compute_seconds) + (per_communication_second * communication_seconds) +
           (per_byte * bytes);
  }
};

/// For each member of a group, its strategy under each of the group's choices.
using Choices = std::vector<std::vector<Strategy>>;

struct Formulation {
  solver::Problem problem;
  std::vector<Choices> choices;  ///< By kind of group.

  /// One for each site.
  [[nodiscard]] std::vector<Strategy> strategies(const Program& program, const std::vector<int>& choice) const;
};

/// Remembers prices from one goal to the next.
class Formulator {
 public:
  Formulator(const Setting& setting, const Mesh& mesh);

  Formulation formulate(const Goal& goal);

 private:
  struct RoutePrice {
    double seconds = -1;  ///< Negative until it is known.
    double bytes = 0;
  };
  /// One end of a link, with its two layouts' places among the remembered routes.
  struct End {
    Layout layout;
    bool regather = false;
    std::size_t value_index = 0;
    std::size_t gradient_index = 0;
    double bytes = 0;
  };
  struct Routes {
    std::size_t layouts = 0;
    std::vector<RoutePrice> prices;  ///< Empty if there are too many to remember.
  };
  struct Entry {
    double cost = 0;
    double memory = 0;
  };
  class Builder;

  Routes& routes_of(const Link& link);
  [[nodiscard]] End end_of(const Link& link, const Layout& layout, bool regather) const;
  RoutePrice price_route(const Link& link, const Layout& from, const Layout& to);
  Entry price_link(const Link& link, Routes& routes, const End& from, const End& to, const Goal& goal);

  const Setting& setting_;
  const Mesh& mesh_;
  Prices prices_;
  std::map<std::pair<int, bool>, Routes> routes_;
};

}  // namespace eaves::plan
