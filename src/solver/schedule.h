// The order in which variables are eliminated, with eliminations that repeat stored once.
//
// Eliminating a variable replaces the functions that mention it by a message: their least sum, for every choice of
// its neighbours.
#pragma once

#include <cstddef>
#include <vector>

#include "eaves/solver/solver.h"

namespace eaves::solver {

/// How an elimination reads one function.
struct Reading {
  int function = 0;
  std::size_t own_stride = 0;        ///< For the eliminated variable.
  std::vector<std::size_t> strides;  ///< For each neighbour; 0 where the function does not depend on it.
};

/// A table of the problem, or a message.
struct Function {
  const Table* table = nullptr;
  std::size_t entries = 1;

  int choices = 1;                ///< Of the eliminated variable.
  std::vector<int> extents;       ///< The neighbours' choices; the first varies slowest.
  std::vector<Reading> readings;  ///< Of earlier functions.

  /// Where each reading starts for one entry of the message.
  void locate(std::size_t entry, std::vector<std::size_t>& offsets) const;
};

struct Elimination {
  int variable = Term::kNone;
  int function = 0;
  std::vector<int> neighbours;
  std::vector<int> children;  ///< The eliminations that made the messages among the readings, in their order.
};

struct Schedule {
  std::size_t variables = 0;
  std::vector<Function> functions;
  /// The last one has no variable, and adds up the problem's separate parts.
  std::vector<Elimination> eliminations;
  /// If an elimination would be too large, the variables most in the way. The rest is then of no use.
  std::vector<int> hubs;
};

/// It points into the problem's tables.
Schedule schedule_of(const Problem& problem, double largest_elimination);

}  // namespace eaves::solver
