// Where the groups along some mesh axes lie on a cluster, and how they load its shared links.
#pragma once

#include <span>

#include "eaves/hardware/collective_cost.h"

namespace eaves {

/// The traffic on the busiest link of some kind, in units of all that one member sends.
struct LinkLoad {
  double ring = 0;
  double exchange = 0;  ///< Each member sends an equal part to every other.
  double shift = 0;     ///< Each member sends to the next.
};

/// An NVLink domain counts as one node, except that the load in `node` is one real node's share.
struct GroupLayout {
  int members = 1;
  int nodes = 1;       ///< The most that one group touches.
  int most_local = 1;  ///< Members of one group on one node.
  int fewest_local = 1;
  LinkLoad node;    ///< Out of a node.
  LinkLoad nics;    ///< Out of one set of NICs.
  LinkLoad island;  ///< Out of an island, to the rest of its node.
  LinkLoad local;   ///< From the average device to the rest of its node.

  /// Whether the group is a grid of members in a node by nodes, with more than one of each.
  [[nodiscard]] bool is_grid() const { return nodes > 1 && most_local > 1 && most_local == fewest_local; }
  /// The grid's two kinds of smaller group.
  [[nodiscard]] GroupLayout inside_nodes() const;
  [[nodiscard]] GroupLayout across_nodes() const;
};

/// Counts device by device, so any counts and strides are exact. Each thread remembers its answers.
GroupLayout group_layout(const Cluster& cluster, std::span<const GroupAxis> axes);

}  // namespace eaves
