#include "eaves/simulate/simulator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace eaves::simulate {
namespace {

TEST(Simulator, AOneForwardOneBackwardPipelineTakesItsTextbookTime) {
  constexpr int kStages = 4;
  constexpr int kBatches = 9;
  constexpr Nanoseconds kForward = 10;
  constexpr Nanoseconds kBackward = 20;
  Graph graph;
  std::vector<std::vector<Task>> forward(kStages);
  std::vector<std::vector<Task>> backward(kStages);
  for (int stage = 0; stage < kStages; ++stage) {
    Resource device;
    while (backward[stage].size() < kBatches) {
      const auto in_flight = std::ssize(forward[stage]) - std::ssize(backward[stage]);
      const bool forwards = forward[stage].size() < kBatches && in_flight < kStages - stage;
      (forwards ? forward : backward)[stage].push_back(graph.add(device, 0, forwards ? kForward : kBackward));
    }
  }
  for (int stage = 1; stage < kStages; ++stage) {
    for (int batch = 0; batch < kBatches; ++batch) {
      graph.wait(forward[stage][batch], forward[stage - 1][batch]);
      graph.wait(backward[stage - 1][batch], backward[stage][batch]);
    }
  }
  const Simulator simulator(std::move(graph));
  EXPECT_EQ(simulator.deadlocks(), 0);
  EXPECT_EQ(simulator.play({{}}).end(backward[0].back()), (kBatches + kStages - 1) * (kForward + kBackward));
}

TEST(Simulator, EffectsScaleAddAndDropWaits) {
  Graph graph;
  Resource host;
  Resource stream;
  const Task launch = graph.add(host, 0, 10);
  graph.wait(graph.add(stream, 1, 100), launch, 4);
  const Task second = graph.add(stream, 1, 100, 2);
  const Task sync = graph.add(host, 2, 5);
  graph.wait(sync, second);
  const Simulator simulator(std::move(graph));
  EXPECT_EQ(simulator.play({{}, {}, {}}).end(sync), 221);
  EXPECT_EQ(simulator.play({{}, {.scale = 0.5, .extra = 1}, {}}).end(sync), 123);
  EXPECT_EQ(simulator.play({{}, {.scale = 0}, {}}).end(sync), 19);
  EXPECT_EQ(simulator.play({{}, {}, {.waits = false}}).end(sync), 15);
}

TEST(Simulator, ADeadlockIsCountedAndResourcesKeepTheirOrder) {
  Graph graph;
  Resource one;
  Resource other;
  const Task start = graph.add(0);
  const Task a = graph.add(one, 0, 1);
  const Task b = graph.add(one, 0, 1);
  const Task c = graph.add(other, 0, 1);
  const Task d = graph.add(other, 0, 1);
  graph.wait(start, c);
  graph.wait(a, d);
  graph.wait(c, b);
  const Simulator simulator(std::move(graph));
  EXPECT_EQ(simulator.deadlocks(), 1);
  const Schedule schedule = simulator.play({{}});
  EXPECT_LT(schedule.end(a), schedule.end(b));
  EXPECT_LT(schedule.end(c), schedule.end(d));
}

TEST(Simulator, RandomGraphsAgreeWithRelaxationAndTheirCriticalPathsTile) {
  struct Edge {
    Task task;
    Task on;
    Nanoseconds lag;
  };
  std::mt19937 random(5);
  const auto below = [&](std::size_t limit) { return static_cast<Index>(random() % limit); };
  for (int round = 0; round < 200; ++round) {
    // A task waits only for those with an earlier turn, whatever their numbers, so there is no cycle.
    std::vector<Graph> parts(2);
    std::vector<Index> turns;
    std::vector<Nanoseconds> durations;
    std::vector<Edge> edges;
    for (Graph& part : parts) {
      for (int lane = 0; lane < 2; ++lane) {
        Resource resource;
        for (Index turn = below(5); turn < 40; turn += 1 + below(5)) {
          const auto task = static_cast<Task>(turns.size());
          const Nanoseconds gap = below(4);
          if (resource.last != kNone) edges.push_back({task, task - 1, gap});
          turns.push_back(turn);
          part.add(resource, 0, durations.emplace_back(below(50)), gap);
        }
      }
    }
    Graph graph;
    for (Graph& part : parts) graph.append(std::move(part), 0);
    for (int tries = 0; tries < 60; ++tries) {
      const Edge edge{below(turns.size()), below(turns.size()), Nanoseconds{below(12)} - 2};
      if (turns[edge.on] >= turns[edge.task]) continue;
      edges.push_back(edge);
      graph.wait(edge.task, edge.on, edge.lag);
    }
    std::vector<Nanoseconds> ends = durations;
    for (std::size_t pass = 0; pass < turns.size(); ++pass) {
      for (const Edge& edge : edges)
        ends[edge.task] = std::max(ends[edge.task], ends[edge.on] + edge.lag + durations[edge.task]);
    }

    const Simulator simulator(std::move(graph));
    const Schedule schedule = simulator.play({{}});
    ASSERT_EQ(simulator.deadlocks(), 0);
    for (Task task = 0; task < ends.size(); ++task) ASSERT_EQ(schedule.end(task), ends[task]);
    const Task last = below(ends.size());
    const Nanoseconds since = ends[last] / 3;
    Nanoseconds now = ends[last];
    schedule.follow_critical_path(last, since, [&](const Stretch& stretch) {
      EXPECT_EQ(stretch.end, now);
      now = stretch.start;
      EXPECT_TRUE(stretch.part != Stretch::Part::Running || stretch.end <= ends[stretch.task]);
    });
    EXPECT_EQ(now, since);
  }
}

}  // namespace
}  // namespace eaves::simulate
