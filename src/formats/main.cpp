// Prints the declaration of every stored format as JSON, which scripts/generator reads.
#include <fmt/core.h>

#include "analysis/resources/sample_keys.h"
#include "eaves/analysis/comparison.h"
#include "eaves/analysis/snapshot_use.h"
#include "eaves/analysis/whatif.h"
#include "eaves/estimate/estimate.h"
#include "eaves/model/summary.h"
#include "eaves/plan/planner.h"
#include "eaves/plan/verification.h"
#include "eaves/report/cluster_report.h"
#include "eaves/tune/tuning.h"
#include "graph_keys.h"
#include "hardware/probe/machine_keys.h"
#include "record/run_keys.h"
#include "report/data.h"
#include "sweep/folder.h"

namespace eaves {
namespace {

/// Writes a list of what a declaration says, in order. A scope holds such a list, and follows the key that it is of.
class Describer final : public KeyVisitor {
 public:
  Describer() { json_.begin_array(); }

  /// Adds a format, or the CSV files of the format before.
  void add(const auto& keys, const auto&... example) {
    json_.begin_array();
    keys(*this, example...);
    json_.end_array();
  }

  std::string take() {
    json_.end_array();
    return json_.take();
  }

 private:
  void on_record(std::string_view name, std::string_view meaning) override {
    json_.begin_object();
    json_.field("record", name);
    json_.field("meaning", meaning);
    json_.end_object();
  }

  void on_format(const StoredFormat& stored, Author author) override {
    json_.begin_object();
    json_.field("format", stored.name);
    json_.field("version", stored.version);
    json_.field("hand_written", author == Author::AlsoPeople);
    json_.end_object();
  }

  bool on_key(const Key& declared) override {
    json_.begin_object();
    json_.field("key", declared.name);
    json_.field("meaning", declared.meaning);
    json_.field("type", declared.type != nullptr ? declared.type() : "");
    json_.field("scalar", declared.kind == Kind::Scalar);
    json_.field("nullable", declared.nullable);
    json_.field("omittable", declared.omittable);
    json_.end_object();
    return declared.type == nullptr;
  }

  void on_scalar(const Scalar& /*value*/) override {}

  void on_open(Scope scope) override {
    json_.begin_object();
    json_.field("scope", scope == Scope::Table ? "table" : scope == Scope::Base ? "base" : "object");
    json_.key("items").begin_array();
  }

  void on_close(Scope /*scope*/) override {
    json_.end_array();
    json_.end_object();
  }

  JsonWriter json_;
};

/// The examples are the least that each type's contract allows.
std::string describe_formats() {
  const analysis::Profile profile{.ranks = {{}}};
  const sweep::Sweep sweep{.points = {{.settings = {{"AXIS", ""}}}}};
  const estimate::Estimation estimation{.rankings = {{.layouts = {{}}}}};
  Describer out;
  out.add(report::profile_keys, profile);
  out.add(report::profile_tables, profile);
  out.add(report::whatif_keys, analysis::WhatIf());
  out.add(report::whatif_tables, analysis::WhatIf());
  out.add(report::memory_keys, analysis::SnapshotUse());
  out.add(report::memory_tables, analysis::SnapshotUse());
  out.add(report::comparison_keys, analysis::Comparison());
  out.add(report::comparison_tables, analysis::Comparison());
  out.add(report::sweep_keys, sweep);
  out.add(report::sweep_tables, sweep);
  out.add(sweep::stored_point_keys, sweep::StoredPoint());
  out.add(report::tuning_keys, tune::Tuning());
  out.add(report::tuning_tables, tune::Tuning());
  out.add(record::run_keys, record::RecordRequest(), record::Recording());
  out.add(analysis::samples_keys, analysis::Samples());
  out.add(machine_keys, Machine());
  out.add(cluster_keys, Cluster());
  out.add(report::cluster_report_keys, report::ClusterReport());
  out.add(report::collective_report_keys, report::CollectiveReport{.sizes = {{}}});
  out.add(graph_keys);
  out.add(report::graph_summary_keys, model::Graph{.values = {{}}}, model::GraphSummary());
  out.add(report::plan_keys, plan::Planning{.laid_out = plan::LaidOut{estimation}});
  out.add(report::plan_tables, plan::Planning());
  out.add(report::problems_keys, std::span<const solver::Problem>(), 0.0, solver::Outcome());
  out.add(report::estimate_keys, estimation);
  out.add(report::estimate_tables, estimation);
  out.add(report::verification_keys, plan::Verification());
  return out.take();
}

}  // namespace
}  // namespace eaves

int main() { fmt::print("{}", eaves::describe_formats()); }
