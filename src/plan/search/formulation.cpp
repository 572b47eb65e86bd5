#include "formulation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

namespace eaves::plan {
namespace {

constexpr std::size_t kMostRememberedLayouts = 1500;

std::vector<Strategy> preferred(std::vector<Strategy> strategies, const Pattern& pattern, const Mesh& mesh,
                                const Goal& goal) {
  if (!goal.preference) return strategies;
  const auto liking = [&](const Strategy& strategy) { return goal.preference(pattern, mesh, strategy); };
  const double highest = liking(std::ranges::max(strategies, {}, liking));
  std::erase_if(strategies, [&](const Strategy& strategy) { return liking(strategy) < highest; });
  return strategies;
}

double oddity(const Pattern& pattern, const Mesh& mesh, const Strategy& strategy) {
  const Placement plain = pattern.batch == Pattern::kNoFactor ? kReplicated : static_cast<Placement>(pattern.batch);
  double halvings = std::log2(mesh.size_of(mesh.all() & ~strategy.factors.where(plain)));
  if (pattern.kind == SiteKind::Parameter) halvings -= std::log2(mesh.size_of(strategy.factors.where(0))) / 2;
  return halvings + (strategy.regather ? 1 : 0);
}

}  // namespace

std::vector<Strategy> Formulation::strategies(const Program& program, const std::vector<int>& choice) const {
  std::vector<Strategy> all;
  all.reserve(program.sites.size());
  for (const Site& site : program.sites) {
    all.push_back(choices[program.groups[site.group].kind][site.member][choice[site.group]]);
  }
  return all;
}

Formulator::Formulator(const Setting& setting, const Mesh& mesh)
    : setting_(setting), mesh_(mesh), prices_(setting, mesh) {}

Formulator::Routes& Formulator::routes_of(const Link& link) {
  const auto [found, added] = routes_.try_emplace({link.tensor, link.parameter});
  if (added) {
    const double layouts = std::pow(setting_.program.value(link.value).shape.size() + 2, mesh_.rank());
    if (layouts <= kMostRememberedLayouts) found->second.layouts = static_cast<std::size_t>(layouts);
    found->second.prices.resize(found->second.layouts * found->second.layouts);
  }
  return found->second;
}

Formulator::End Formulator::end_of(const Link& link, const Layout& layout, bool regather) const {
  const std::size_t placements = setting_.program.value(link.value).shape.size() + 2;
  const auto index_of = [&](const Layout& own) {
    std::size_t index = 0;
    for (int axis = 0; axis < mesh_.rank(); ++axis) index = (index * placements) + (own.axes[axis] - kPartial);
    return index;
  };
  return {layout, regather, index_of(layout.of_value()), index_of(layout.of_gradient()),
          prices_.local_bytes(link.value, layout)};
}

Formulator::RoutePrice Formulator::price_route(const Link& link, const Layout& from, const Layout& to) {
  RoutePrice price{0, 0};
  for_each_move(from, to, [&](const Move& move, const Layout& before) {
    const CollectiveCost cost = prices_.of_move(link, move, before).cost;
    price.seconds += cost.seconds;
    price.bytes += cost.sent_bytes;
  });
  return price;
}

Formulator::Entry Formulator::price_link(const Link& link, Routes& routes, const End& from, const End& to,
                                         const Goal& goal) {
  const auto remembered = [&](std::size_t source, std::size_t target, const auto& price) {
    if (routes.prices.empty()) return price();
    RoutePrice& known = routes.prices[(source * routes.layouts) + target];
    if (known.seconds < 0) known = price();
    return known;
  };
  const RoutePrice forward = remembered(from.value_index, to.value_index, [&] {
    return price_route(link, from.layout.of_value(), to.layout.of_value());
  });
  RoutePrice backward{0, 0};
  if (link.gradient) {
    backward = remembered(to.gradient_index, from.gradient_index,
                          [&] { return price_route(link, to.layout.of_gradient(), from.layout.of_gradient()); });
  }
  if (link.parameter && goal.gradient_share) {
    if (from.layout.of_value() != to.layout.of_value() || from.regather) return {solver::kInfinity};
    backward = {backward.seconds * *goal.gradient_share, backward.bytes * *goal.gradient_share};
  }
  const bool copied = forward.bytes > 0;
  const bool regathers = from.regather && link.saved && copied;
  const bool kept = link.saved && !regathers && (copied || !link.held);
  const double passes = regathers ? 2 : 1;
  const double passing = to.bytes * ((copied && !kept ? 1 : 0) + (backward.bytes > 0 && to.bytes > from.bytes ? 1 : 0));
  const std::size_t kind = link.parameter ? kWeight : kActivation;
  const bool scalar = setting_.program.value(link.value).shape.empty();
  // The few bytes of a loss must not decide which plans tie on volume.
  const double bytes = scalar ? 0 : (passes * forward.bytes) + backward.bytes;
  const double cost = goal.cost(0, (passes * forward.seconds) + backward.seconds, bytes);
  return {passing > goal.most_in_flight[kind] ? solver::kInfinity : cost,
          (kept ? to.bytes : 0) + (goal.in_flight_share * passing) +
              (link.largest ? std::max(passing, goal.least_in_flight[kind]) : 0)};
}

class Formulator::Builder {
 public:
  Builder(Formulator& formulator, const Goal& goal)
      : formulator_(formulator), program_(formulator.setting_.program), mesh_(formulator.mesh_), goal_(goal) {
    result_.choices.resize(program_.group_kinds);
  }

  Formulation build() && {
    std::vector<std::shared_ptr<const solver::Table>> own(program_.group_kinds);
    for (const Group& group : program_.groups) {
      if (!own[group.kind]) {
        result_.choices[group.kind] = choices_of(group);
        own[group.kind] = std::make_shared<const solver::Table>(table_of(group));
      }
      result_.problem.terms.push_back({own[group.kind], static_cast<int>(result_.problem.choices.size())});
      result_.problem.choices.push_back(static_cast<int>(own[group.kind]->cost.size()));
    }
    for (const Site& site : program_.sites) {
      for (int port = 0; std::cmp_less(port, site.inputs.size()); ++port) {
        const Link& link = site.inputs[port];
        if (is_inside(site, link)) continue;
        result_.problem.terms.push_back({table_of(site, port), program_.sites[link.site].group, site.group});
      }
    }
    return std::move(result_);
  }

 private:
  using Layouts = std::vector<std::pair<Layout, bool>>;

  [[nodiscard]] bool is_inside(const Site& site, const Link& link) const {
    return link.site == Link::kWhole || program_.sites[link.site].group == site.group;
  }
  [[nodiscard]] const std::vector<Strategy>& strategies(const Site& site) const {
    return result_.choices[program_.groups[site.group].kind][site.member];
  }

  [[nodiscard]] Choices choices_of(const Group& group) const {
    const Site& head = program_.sites[group.sites.front()];
    Choices choices{preferred(strategies_of(program_, head, mesh_), program_.pattern_of(head), mesh_, goal_)};
    for (std::size_t member = 1; member < group.sites.size(); ++member) {
      const Site& site = program_.sites[group.sites[member]];
      const Link& link = site.inputs[site.leader];
      const Site& leader = program_.sites[link.site];
      std::vector<Strategy> own;
      for (const Strategy& strategy : choices[leader.member]) {
        own.push_back(follow(program_, site, mesh_, output_layout(program_, leader, link.port, strategy)));
      }
      choices.push_back(std::move(own));
    }
    return choices;
  }

  solver::Table table_of(const Group& group) {
    const Site& head = program_.sites[group.sites.front()];
    solver::Table table;
    for (std::size_t choice = 0; choice < strategies(head).size(); ++choice) {
      Entry sum{goal_.per_oddity * oddity(program_.pattern_of(head), mesh_, strategies(head)[choice])};
      for (const int index : group.sites) add_site(program_.sites[index], choice, sum);
      table.cost.push_back(sum.cost);
      table.memory.push_back(sum.memory);
    }
    return table;
  }

  void add_site(const Site& site, std::size_t choice, Entry& sum) {
    const Strategy& strategy = strategies(site)[choice];
    const SiteCost own = formulator_.prices_.of_site(site, strategy);
    sum.cost += goal_.cost(own.time.compute() - (goal_.gradient_share ? own.time.optimizer : 0), 0, 0);
    sum.memory += own.memory.total() + (goal_.in_flight_share * own.in_flight) +
                  (site.largest ? std::max(own.in_flight, goal_.least_in_flight[kActivation]) : 0);
    if (own.in_flight > goal_.most_in_flight[kActivation]) sum.cost = solver::kInfinity;
    for (const Transfer& transfer : own.statistics) {
      sum.cost += goal_.cost(0, transfer.cost.seconds, transfer.cost.sent_bytes);
    }
    for (int port = 0; std::cmp_less(port, site.inputs.size()); ++port) {
      const Link& link = site.inputs[port];
      if (!is_inside(site, link)) continue;
      const Layout to = input_layout(program_, site, port, strategy);
      Layout from = to;  // What every device has whole costs nothing to take in any layout.
      if (link.site != Link::kWhole) {
        const Site& producer = program_.sites[link.site];
        from = output_layout(program_, producer, link.port, strategies(producer)[choice]);
      }
      Routes forgetful;
      const Entry entry = formulator_.price_link(link, forgetful, formulator_.end_of(link, from, false),
                                                 formulator_.end_of(link, to, false), goal_);
      sum.cost += entry.cost;
      sum.memory += entry.memory;
    }
  }

  /// A port's layout under each of its group's choices. Ports that agree share the list, and so share tables.
  const Layouts* layouts_of(const Site& site, int port, bool input) {
    const Layouts*& known = ports_[{program_.groups[site.group].kind, site.member, port, input}];
    if (known != nullptr) return known;
    Layouts layouts;
    for (const Strategy& strategy : strategies(site)) {
      layouts.emplace_back((input ? input_layout : output_layout)(program_, site, port, strategy), strategy.regather);
    }
    return known = &lists_.try_emplace(std::move(layouts)).first->first;
  }

  std::shared_ptr<const solver::Table> table_of(const Site& site, int port) {
    const Link& link = site.inputs[port];
    const Layouts* sources = layouts_of(program_.sites[link.site], link.port, false);
    const Layouts* targets = layouts_of(site, port, true);
    const std::array key{link.tensor,  +link.gradient, +link.parameter, +link.saved, +(link.saved && link.held),
                         +link.largest};
    std::shared_ptr<const solver::Table>& known = tables_[{sources, targets}][key];
    if (known) return known;

    std::vector<End> ends;
    for (const auto& [layout, regather] : *targets) ends.push_back(formulator_.end_of(link, layout, false));
    Routes& routes = formulator_.routes_of(link);
    solver::Table table;
    table.cost.reserve(sources->size() * ends.size());
    table.memory.reserve(table.cost.capacity());
    for (const auto& [layout, regather] : *sources) {
      const End from = formulator_.end_of(link, layout, regather);
      for (const End& to : ends) {
        const Entry entry = formulator_.price_link(link, routes, from, to, goal_);
        table.cost.push_back(entry.cost);
        table.memory.push_back(entry.memory);
      }
    }
    return known = std::make_shared<const solver::Table>(std::move(table));
  }

  Formulator& formulator_;
  const Program& program_;
  const Mesh& mesh_;
  const Goal& goal_;
  Formulation result_;
  std::map<std::array<int, 4>, const Layouts*> ports_;
  std::map<Layouts, bool> lists_;
  std::map<std::pair<const Layouts*, const Layouts*>,
           std::map<std::array<int, 6>, std::shared_ptr<const solver::Table>>>
      tables_;
};

Formulation Formulator::formulate(const Goal& goal) { return Builder(*this, goal).build(); }

}  // namespace eaves::plan
