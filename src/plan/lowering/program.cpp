#include "program.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "eaves/base/units.h"
#include "patterns.h"

namespace eaves::plan {
namespace {

constexpr double kBucketBytes = 25 << 20;  // DistributedDataParallel's default.

bool is_loss(const Value& value) { return value.shape.empty() && value.dtype >= DType::Float8; }

/// Who reads a value.
struct Readers {
  int count = 0;
  int heavy = 0;  ///< Matrix operators, perhaps through views, and operators that broadcast it.
  bool saved = false;
};

class Builder {
 public:
  Builder(const Graph& graph, bool exhaustive)
      : graph_(graph),
        program_{.graph = &graph, .exhaustive = exhaustive},
        patterns_(graph, program_.patterns),
        readers_(graph.values.size()),
        sources_(graph.values.size()) {}

  Program build() && {
    program_.warnings = graph_.notes;
    for (const Node& node : graph_.nodes) node_patterns_.push_back(patterns_.of_node(node));
    program_.batch_size = patterns_.batch_size();
    count_readers();
    for (int value = 0; std::cmp_less(value, graph_.values.size()); ++value) {
      const Value& tensor = graph_.values[value];
      if (tensor.role == Role::Buffer) program_.buffer_bytes += whole_bytes(tensor);
      if (tensor.role != Role::Parameter) continue;
      if (tensor.needs_gradient) program_.bucket_bytes += whole_bytes(tensor);
      add({.pattern = patterns_.of_value(SiteKind::Parameter, value), .outputs = {value}});
    }
    program_.bucket_bytes = std::min(program_.bucket_bytes, kBucketBytes);
    for (std::size_t node = 0; node < graph_.nodes.size(); ++node) add_operator(static_cast<int>(node));
    add_outputs();
    assign_storage();
    mark_largest();
    classify_groups();
    for (const auto& [op, count] : unknown_) {
      program_.warnings.push_back(
          fmt::format("{} has no sharding rule, so its {} replicated", op, counted(count, "call runs", "calls run")));
    }
    return std::move(program_);
  }

 private:
  [[nodiscard]] const Pattern& pattern_of(int site) const { return program_.pattern_of(program_.sites[site]); }

  void count_readers() {
    for (std::size_t index = graph_.nodes.size(); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      const Pattern& pattern = program_.patterns[node_patterns_[index]];
      const std::vector<int> inputs = inputs_of(node);
      for (std::size_t port = 0; port < inputs.size(); ++port) {
        bool heavy = pattern.matrix;
        bool saved = pattern.operation.inputs[port].saved;
        for (const int output : node.outputs) {
          const bool passes_on = pattern.operation.aliases && port == 0;
          heavy = heavy || (passes_on && readers_[output].heavy > 0) || broadcasts(pattern, inputs[port], output);
          saved = saved || (passes_on && readers_[output].saved);
        }
        Readers& readers = readers_[inputs[port]];
        readers = {readers.count + 1, readers.heavy + (heavy ? 1 : 0), readers.saved || saved};
      }
    }
  }

  [[nodiscard]] bool broadcasts(const Pattern& pattern, int input, int output) const {
    const Value& from = graph_.values[input];
    const Value& to = graph_.values[output];
    return pattern.operation.model.family == ops::Family::Pointwise &&
           whole_bytes(from) / element_bytes(from.dtype) < whole_bytes(to) / element_bytes(to.dtype);
  }

  /// Whether light operators may follow the group. Not if its choice is forced by other things, or may leave partial
  /// sums: how to reduce those is a choice of its own.
  [[nodiscard]] bool is_open(int group) const {
    const Pattern& head = pattern_of(program_.groups[group].sites.front());
    const auto sums = [&](int factor) {
      return head.operation.model.factors[factor].kind == ops::FactorKind::Reduction;
    };
    return head.kind != SiteKind::Parameter && head.operation.known && !head.matrix &&
           std::ranges::none_of(head.splittable, sums);
  }

  [[nodiscard]] int leader_of(const Site& site) const {
    const Pattern& pattern = program_.pattern_of(site);
    if (program_.exhaustive || pattern.kind != SiteKind::Operator || pattern.matrix) return Site::kChooses;
    const bool view = pattern.operation.aliases;
    int leader = Site::kChooses;
    for (int port = 0; std::cmp_less(port, view ? 1 : site.inputs.size()); ++port) {
      const Link& link = site.inputs[port];
      if (link.site == Link::kWhole || graph_.values[link.value].role == Role::Parameter) continue;
      if (leader != Site::kChooses && group_of(link) != group_of(site.inputs[leader])) return Site::kChooses;
      if (leader == Site::kChooses || bytes_of(link) > bytes_of(site.inputs[leader])) leader = port;
    }
    if (leader == Site::kChooses || site.outputs.empty()) return leader;
    const Link& link = site.inputs[leader];
    // A follower could only gather a batch that it cannot keep apart; one that chooses can exchange it instead.
    if (view)
      return patterns_.shows_batch(link.value) && !patterns_.shows_batch(site.outputs[0]) ? Site::kChooses : leader;
    return is_open(group_of(link)) && !broadcasts(pattern, link.value, site.outputs[0]) ? leader : Site::kChooses;
  }

  [[nodiscard]] int group_of(const Link& link) const { return program_.sites[link.site].group; }
  [[nodiscard]] double bytes_of(const Link& link) const { return whole_bytes(graph_.values[link.value]); }

  Link link_to(int value, bool saved, bool gradient) {
    Link link = sources_[value];
    link.value = value;
    link.tensor = patterns_.tensor_of(value);
    link.gradient = gradient && graph_.values[value].needs_gradient && link.site != Link::kWhole;
    link.parameter = link.site != Link::kWhole && pattern_of(link.site).kind == SiteKind::Parameter;
    link.saved = saved;
    return link;
  }

  void add(Site site) {
    const int index = static_cast<int>(program_.sites.size());
    site.leader = leader_of(site);
    if (site.leader == Site::kChooses) {
      site.group = static_cast<int>(program_.groups.size());
      program_.groups.emplace_back();
    } else {
      site.group = group_of(site.inputs[site.leader]);
    }
    site.member = static_cast<int>(program_.groups[site.group].sites.size());
    program_.groups[site.group].sites.push_back(index);
    program_.sites.push_back(site);

    const bool is_share = pattern_of(index).kind == SiteKind::Share;
    for (int port = 0; const int value : site.outputs) {
      sources_[value] = {.site = index, .port = port++};
      const Readers& readers = readers_[value];
      if (is_share || readers.count < 2 || (readers.heavy < 2 && is_open(site.group))) continue;
      add({.pattern = patterns_.of_value(SiteKind::Share, value),
           .inputs = {link_to(value, readers.saved, true)},
           .outputs = {value}});
    }
  }

  void add_operator(int index) {
    const Node& node = graph_.nodes[index];
    const Pattern& pattern = program_.patterns[node_patterns_[index]];
    const bool gradient =
        std::ranges::any_of(node.outputs, [&](int value) { return graph_.values[value].needs_gradient; });
    Site site{.pattern = node_patterns_[index], .node = index, .outputs = node.outputs};
    for (const int value : inputs_of(node)) {
      site.inputs.push_back(link_to(value, pattern.operation.inputs[site.inputs.size()].saved, gradient));
    }
    const auto is_whole = [](const Link& link) { return link.site == Link::kWhole; };
    if (!pattern.matrix && std::ranges::all_of(site.inputs, is_whole)) return;
    if (!pattern.operation.known) ++unknown_[node.op];
    add(std::move(site));
  }

  /// With a loss, the other outputs stay where they are.
  void add_outputs() {
    const bool has_loss = std::ranges::any_of(graph_.outputs, [&](int value) { return is_loss(graph_.values[value]); });
    for (const int value : graph_.outputs) {
      if (has_loss && !is_loss(graph_.values[value])) continue;
      add({.pattern = patterns_.of_value(SiteKind::Output, value), .inputs = {link_to(value, false, true)}});
    }
  }

  /// A tensor and its views are one storage, for which the first site that keeps it pays.
  void assign_storage() {
    std::vector<int> storage(graph_.values.size());
    std::vector<bool> paid(graph_.values.size());
    for (std::size_t value = 0; value < storage.size(); ++value) {
      storage[value] = static_cast<int>(value);
      paid[value] = graph_.values[value].role == Role::Parameter || graph_.values[value].role == Role::Buffer;
    }
    for (std::size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (!program_.patterns[node_patterns_[index]].operation.aliases) continue;
      const int source = storage[inputs_of(graph_.nodes[index]).front()];
      for (const int value : graph_.nodes[index].outputs) storage[value] = source;
    }
    for (Site& site : program_.sites) {
      const Operation& operation = program_.pattern_of(site).operation;
      for (Link& link : site.inputs) {
        // A weight that is gathered before a view is kept as the view has it.
        if (link.parameter && operation.aliases && !site.outputs.empty()) link.saved = readers_[site.outputs[0]].saved;
        link.held = paid[storage[link.value]];
        if (link.saved) paid[storage[link.value]] = true;
        if (link.saved && link.parameter && !operation.aliases) program_.sites[link.site].may_regather = true;
      }
      for (std::size_t port = 0; port < site.outputs.size(); ++port) {
        if (operation.outputs[port].saved) paid[storage[site.outputs[port]]] = true;
      }
    }
  }

  void mark_largest() {
    Site* activation = nullptr;
    Link* weight = nullptr;
    const auto made = [&](const Site& site) { return whole_bytes(graph_.values[site.outputs[0]]); };
    for (Site& site : program_.sites) {
      for (Link& link : site.inputs) {
        if (link.parameter && (weight == nullptr || bytes_of(link) >= bytes_of(*weight))) weight = &link;
      }
      const Pattern& pattern = program_.pattern_of(site);
      if (pattern.kind != SiteKind::Operator || pattern.operation.aliases || site.outputs.empty()) continue;
      if (activation == nullptr || made(site) >= made(*activation)) activation = &site;
    }
    if (activation != nullptr) activation->largest = true;
    if (weight != nullptr) weight->largest = true;
  }

  void classify_groups() {
    std::map<std::vector<int>, int> kinds;
    for (Group& group : program_.groups) {
      std::vector<int> key;
      for (const int index : group.sites) {
        const Site& site = program_.sites[index];
        key.insert(key.end(), {site.pattern, site.leader, site.may_regather, site.largest});
        for (const Link& link : site.inputs) {
          const bool whole = link.site == Link::kWhole;
          if (whole || group_of(link) == site.group) {
            key.insert(key.end(), {whole ? -1 : program_.sites[link.site].member, link.port, link.saved, link.held});
          } else {
            key.push_back(-2);
          }
        }
      }
      group.kind = kinds.try_emplace(std::move(key), kinds.size()).first->second;
    }
    program_.group_kinds = static_cast<int>(kinds.size());
  }

  const Graph& graph_;
  Program program_;
  Patterns patterns_;
  std::vector<int> node_patterns_;
  std::vector<Readers> readers_;
  std::vector<Link> sources_;
  std::map<std::string, int> unknown_;
};

}  // namespace

double element_bytes(DType dtype) { return element_size(dtype).value_or(sizeof(float)); }

double whole_bytes(const Value& value) {
  double bytes = element_bytes(value.dtype);
  for (const std::int64_t size : value.shape) bytes *= static_cast<double>(size);
  return bytes;
}

Program program_of(const Graph& graph, bool exhaustive) { return Builder(graph, exhaustive).build(); }

}  // namespace eaves::plan
