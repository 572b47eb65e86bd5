// Prices the same training runs under many sets of constants, for bench/estimate_fit.py. It answers line by line:
//
//   run JSON           adds a run: its `config`, its `cluster` and the flags of `eaves estimate`, with `_` for `-`
//   constants          prints each one's name and built-in value
//   choose VALUE...    with these constants, in that order, picks the layout of each run whose flags leave a choice
//   price VALUE...     prints each run's seconds, peak bytes, tensor bytes and whether it fits
//   explain N          prints the parts of run N's time and memory, as last priced
#include <fmt/core.h>

#include <cstdio>
#include <deque>
#include <exception>
#include <iostream>
#include <sstream>
#include <utility>

#include "eaves/base/error.h"
#include "eaves/base/json.h"
#include "eaves/base/parallel.h"
#include "eaves/base/text.h"
#include "search/space.h"
#include "step/step.h"

namespace {

using namespace eaves;
using namespace eaves::plan;

std::vector<std::pair<const char*, double*>> named(JobConstants& all) {
  KernelConstants& kernels = all.kernels;
  return {{"matrix_efficiency", &kernels.matrix_efficiency},
          {"hopper_efficiency", &kernels.hopper_efficiency},
          {"blackwell_efficiency", &kernels.blackwell_efficiency},
          {"cdna_efficiency", &kernels.cdna_efficiency},
          {"fp8_efficiency", &kernels.fp8_efficiency},
          {"matrix_reuse", &kernels.matrix_reuse},
          {"attention_reuse", &kernels.attention_reuse},
          {"memory_efficiency", &kernels.memory_efficiency},
          {"kernel_seconds", &kernels.kernel_seconds},
          {"megatron_attention_speedup", &all.megatron_attention_speedup},
          {"torchtitan_attention_speedup", &all.torchtitan_attention_speedup},
          {"grouped_efficiency", &all.grouped_efficiency},
          {"fine_scaling_efficiency", &all.fine_scaling_efficiency},
          {"operator_host_seconds", &all.operator_host_seconds},
          {"collective_host_seconds", &all.collective_host_seconds},
          {"routing_host_seconds", &all.routing_host_seconds},

          {"fixed_routing_share", &all.fixed_routing_share},
          {"layer_update_seconds", &all.layer_update_seconds},
          {"accumulation_share", &all.accumulation_share},
          {"contention", &all.contention},
          {"tp_overlap_cost", &all.tp_overlap_cost},
          {"ep_overlap_cost", &all.ep_overlap_cost},
          {"link_share", &all.link_share},
          {"network_share", &all.network_share},
          {"tuned_network_share", &all.tuned_network_share},
          {"replica_spread", &all.replica_spread},
          {"tuned_replica_spread", &all.tuned_replica_spread},
          {"load_spread", &all.load_spread},
          {"cache_share", &all.cache_share},
          {"gather_cache_share", &all.gather_cache_share},
          {"working_cache_share", &all.working_cache_share},
          {"workspace_bytes", &all.workspace_bytes}};
}

class Flags {
 public:
  explicit Flags(Json json) : json_(std::move(json)) {}

  [[nodiscard]] std::string text(std::string_view key) const { return json_[key].text().value_or(""); }
  [[nodiscard]] std::optional<int> count(std::string_view key) const {
    const auto number = parse_integer(text(key));
    return number ? std::optional(static_cast<int>(*number)) : std::nullopt;
  }
  [[nodiscard]] std::optional<bool> is_on(std::string_view key) const {
    return text(key).empty() ? std::nullopt : std::optional(text(key) == "on");
  }
  template <class Enum>
  [[nodiscard]] std::optional<Enum> choice(std::string_view key, Enum last) const {
    for (int value = 0; value <= static_cast<int>(last); ++value) {
      if (to_string(static_cast<Enum>(value)) == text(key)) return static_cast<Enum>(value);
    }
    return std::nullopt;
  }

 private:
  Json json_;
};

TrainingJob job_of(const Flags& flags) {
  TrainingJob job{.config = TransformerConfig::parse(flags.text("config"), "a run"),
                  .trainer = flags.choice("framework", Trainer::TorchTitan).value_or(Trainer::PyTorch),
                  .fp8 = flags.choice("fp8", Fp8::Mx).value_or(Fp8::Off),
                  .routing = flags.choice("routing", Routing::Dropless).value_or(Routing::Dropless),
                  .compiled = flags.is_on("compile") == true};
  if (!flags.text("grad_dtype").empty()) job.gradient_dtype = parse_dtype(flags.text("grad_dtype"));
  job.options = {.plain_attention = flags.text("attention") == "plain",
                 .fp32_logits = !job.fuses(),
                 .multi_token_prediction = flags.is_on("mtp") == true};
  job.graph = transformer_graph(job.config.value(), flags.count("batch").value(), flags.count("seq").value(),
                                DType::BFloat16, job.options);
  return job;
}

LayoutChoices choices_of(const Flags& flags) {
  return {flags.count("dp"),
          flags.count("tp"),
          flags.count("pp"),
          flags.count("micro_batch"),
          flags.count("interleave"),
          flags.count("zero"),
          flags.choice("recompute", Recompute::Full),
          flags.is_on("sequence_parallel"),
          flags.count("cp"),
          flags.count("ep"),
          flags.count("etp"),
          flags.count("shard"),
          flags.choice("schedule", Schedule::DualPipe),
          flags.is_on("tp_overlap"),
          flags.is_on("ep_overlap")};
}

class Run {
 public:
  explicit Run(const Flags& flags)
      : job_(job_of(flags)),
        cluster_(read_cluster(Json::parse(flags.text("cluster"), "a run"), "a run")),
        outline_(outline_of(job_.graph)),
        space_(job_, outline_),
        layouts_(space_.layouts(cluster_, choices_of(flags))) {
    cluster_.enqueue_seconds = 0;
    space_.prepare(layouts_, 1);
    // Pricing needs only the blocks.
    job_.graph = {};
    outline_.program = {};
    outline_.nodes = std::vector<NodeFacts>();
    outline_.tensors = std::vector<TensorFacts>();
  }

  void price(const JobConstants& constants, const Pipelines& pipelines, bool choose) {
    const Pricing pricing{job_, outline_, cluster_, pipelines, constants};
    Links links(pricing);
    const auto predicted = [&](const JobLayout& layout) {
      return predict(pricing, links, layout, price_work(pricing, space_.work_of(layout), layout.ep));
    };
    const auto rank = [](const Prediction& each) { return std::tuple(!each.has_room, !each.fits, each.time.total()); };
    best_ = predicted(choose ? layouts_.front() : best_.layout);
    for (std::size_t at = 1; choose && at < layouts_.size(); ++at) {
      if (const Prediction other = predicted(layouts_[at]); rank(other) < rank(best_)) best_ = other;
    }
  }

  [[nodiscard]] const Prediction& best() const { return best_; }

 private:
  TrainingJob job_;
  Cluster cluster_;
  Outline outline_;
  LayoutSpace space_;
  std::vector<JobLayout> layouts_;
  Prediction best_;
};

void explain(const Prediction& found) {
  for (const auto part : StepBudget::kParts) fmt::print("{} ", found.time.*part);
  const MemoryByRole& memory = found.memory;
  fmt::print("{} {} {} {} {} {} {}", memory.weights, memory.gradients, memory.optimizer, memory.activations,
             memory.gathered, memory.working, memory.reserve);
}

void serve() {
  std::deque<Run> runs;
  const Pipelines pipelines;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string verb;
    words >> verb;
    JobConstants constants = JobConstants::fitted();
    if (verb == "run") {
      runs.emplace_back(Flags(Json::parse(line.substr(verb.size()), "a run")));
    } else if (verb == "constants") {
      for (const auto& [name, value] : named(constants)) fmt::print("{} {} ", name, *value);
    } else if (std::size_t at = 0; verb == "explain" && words >> at) {
      explain(runs.at(at).best());
    } else {
      for (const auto& [name, value] : named(constants)) words >> *value;
      if ((verb != "price" && verb != "choose") || !words) throw Error("cannot read: " + line);
      parallel_for(runs.size(), usable_cpus(),
                   [&](std::size_t run) { runs[run].price(constants, pipelines, verb == "choose"); });
      for (const Run& run : runs) {
        const Prediction& found = run.best();
        fmt::print("{} {} {} {:d} ", found.time.total(), found.memory.total(), found.memory.tensors(), found.fits);
      }
    }
    fmt::print("\n");
    std::fflush(stdout);
  }
}

}  // namespace

int main() {
  try {
    serve();
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
