#include "attention.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "eaves/base/text.h"

namespace eaves::analysis {
namespace {

/// How many operators may stand between a softmax and either product. Building a mask or a position bias takes many.
constexpr std::size_t kFarthest = 48;

using Part = AttentionPart;

/// A product with weights, which are no keys.
bool is_layer(std::string_view name) { return name == "aten::linear" || name == "aten::addmm"; }

Part part_of(std::string_view name, const ops::OpInfo& op) {
  if (name == "aten::bmm" || name == "aten::baddbmm" || name == "aten::baddbmm_" || name == "aten::mm" ||
      name == "aten::matmul" || is_layer(name)) {
    return Part::Product;
  }
  const std::string lower = to_lower(name);
  if (contains(lower, "softmax") && !contains(lower, "log") && !contains(lower, "backward")) return Part::Softmax;
  if (name == "aten::topk" || name == "aten::sort" || name == "aten::multinomial") return Part::Selection;
  const bool passes = op.family == ops::Family::Pointwise || op.family == ops::Family::Reduction;
  return passes && op.nesting == ops::Nesting::Work ? Part::Pass : Part::None;
}

double elements(std::span<const std::int64_t> dims) {
  double count = 1;
  for (const std::int64_t size : dims) count *= static_cast<double>(size);
  return count;
}

/// A batch of m-by-k times k-by-n.
struct Product {
  double batch;
  std::int64_t m;
  std::int64_t k;
  std::int64_t n;

  [[nodiscard]] double result() const { return batch * static_cast<double>(m) * static_cast<double>(n); }
  /// Whether this sums the result of `scores` over its keys. An einsum may put the values first.
  [[nodiscard]] bool weighs_values_by(const Product& scores) const {
    return batch == scores.batch && k == scores.n && (m == scores.m || n == scores.m);
  }
};

class AttentionMatcher {
 public:
  explicit AttentionMatcher(const Calls& calls) : calls_(calls), roles_(calls.size(), Part::None) {}

  std::vector<Part> find() && {
    if (!list_operators()) return {};
    for (std::size_t at = 0; at < operators_.size(); ++at) {
      if (operators_[at].part == Part::Softmax) match_around(at);
    }
    mark_backward_and_beneath();
    return std::move(roles_);
  }

 private:
  struct Operator {
    Index event;
    Part part;
  };

  /// In order of time on each thread, without what runs beneath them. Returns whether any is a softmax.
  bool list_operators() {
    std::vector<std::optional<Part>> by_name(calls_.trace().names.size());
    std::vector<bool> covered(calls_.size());
    for (Index index = 0; index < calls_.size(); ++index) {
      const trace::HostEvent& event = calls_.event(index);
      covered[index] = event.parent != kNone && covered[event.parent];
      if (covered[index] || event.kind != trace::HostKind::Operator) continue;
      std::optional<Part>& part = by_name[event.name];
      if (!part) part = part_of(calls_.name(index), calls_.info(index).op);
      const Part kind = part.value_or(Part::None);
      if (kind == Part::None) continue;
      covered[index] = true;
      operators_.push_back({index, kind});
    }
    return std::ranges::find(operators_, Part::Softmax, &Operator::part) != operators_.end();
  }

  [[nodiscard]] std::span<const Argument> arguments(Index event) const {
    const auto& list = calls_.details(calls_.event(event).details).arguments;
    return list ? std::span<const Argument>(*list) : std::span<const Argument>();
  }

  [[nodiscard]] std::vector<const Shape*> tensors(Index event) const {
    std::vector<const Shape*> shapes;
    for (const Argument& argument : arguments(event)) {
      if (argument.kind == Argument::Kind::Tensor) shapes.push_back(&argument.tensors.front().dims);
    }
    return shapes;
  }

  [[nodiscard]] std::optional<Product> product(const Operator& call) const {
    if (is_layer(calls_.name(call.event))) return std::nullopt;
    const std::vector<const Shape*> shapes = tensors(call.event);
    const std::size_t first = calls_.name(call.event).starts_with("aten::baddbmm") ? 1 : 0;
    if (shapes.size() < first + 2 || shapes[first]->size() < 2 || shapes[first + 1]->size() < 2) return std::nullopt;
    const std::span left(*shapes[first]);
    const std::span right(*shapes[first + 1]);
    return Product{std::max(elements(left.first(left.size() - 2)), elements(right.first(right.size() - 2))),
                   left[left.size() - 2], left.back(), right.back()};
  }

  [[nodiscard]] bool reads(Index event, const Product& scores) const {
    return std::ranges::any_of(tensors(event), [&](const Shape* dims) {
      return !dims->empty() && dims->back() == scores.n && elements(*dims) == scores.result();
    });
  }

  /// A softmax over the queries, as in slot attention, has no fused kernel.
  [[nodiscard]] bool is_over_last_dimension(Index softmax) const {
    const std::span<const Argument> list = arguments(softmax);
    if (list.size() < 2 || list[0].kind != Argument::Kind::Tensor || !calls_.name(softmax).starts_with("aten::"))
      return true;
    const std::int64_t dimension = parse_integer(list[1].value).value_or(-1);
    return dimension == -1 || dimension == std::ssize(list[0].tensors.front().dims) - 1;
  }

  /// The nearest product on one side of a softmax that `fits`, with no other softmax between them.
  [[nodiscard]] std::optional<std::size_t> nearest_product(std::size_t softmax, bool before, auto fits) const {
    for (std::size_t distance = 1; distance <= kFarthest; ++distance) {
      const std::size_t at = before ? softmax - distance : softmax + distance;
      if (at >= operators_.size() || operators_[at].part == Part::Softmax ||
          calls_.event(operators_[at].event).thread != calls_.event(operators_[softmax].event).thread) {
        break;
      }
      if (operators_[at].part == Part::Product && fits(operators_[at])) return at;
    }
    return std::nullopt;
  }

  /// Without shapes, only the order of the operators tells: the products on both sides must be batched ones.
  void match_around(std::size_t at) {
    const Index softmax = operators_[at].event;
    const bool shaped = !tensors(softmax).empty();
    const auto first = nearest_product(at, true, [&](const Operator& call) {
      const auto sizes = product(call);
      return !shaped || (sizes && reads(softmax, *sizes));
    });
    if (!first || !is_over_last_dimension(softmax)) return;
    const std::optional<Product> scores = shaped ? product(operators_[*first]) : std::nullopt;
    const auto last = nearest_product(at, false, [&](const Operator& call) {
      const auto sizes = product(call);
      return !scores || (sizes && sizes->weighs_values_by(*scores));
    });
    if (!last) return;
    // Plain matrices around a softmax are a router or a classifier, unless each row meets every other.
    const bool self_attention = scores && scores->m == scores->n;
    if (!self_attention && !(is_batched(operators_[*first].event) && is_batched(operators_[*last].event))) return;
    mark(std::span(operators_).subspan(*first, *last - *first + 1), scores);
  }

  [[nodiscard]] bool is_batched(Index product) const {
    if (const auto shapes = tensors(product); shapes.size() > 1) return shapes[1]->size() > 2;
    const trace::HostEvent& call = calls_.event(product);
    for (Index at = product;
         at < calls_.size() && calls_.event(at).thread == call.thread && calls_.event(at).start < call.end; ++at) {
      if (calls_.name(at).ends_with("bmm")) return true;
    }
    return false;
  }

  void mark(std::span<const Operator> run, const std::optional<Product>& scores) {
    const auto on_scores = [&](const Operator& call) {
      return call.part != Part::Product && (!scores || reads(call.event, *scores));
    };
    if (std::ranges::any_of(run, [&](const Operator& call) { return call.part == Part::Selection && on_scores(call); }))
      return;
    roles_[run.front().event] = roles_[run.back().event] = Part::Product;
    for (const Operator& call : run) {
      if (on_scores(call)) roles_[call.event] = call.part;
    }
  }

  void mark_backward_and_beneath() {
    const auto beneath = [](Part part) { return part == Part::Softmax ? Part::Pass : part; };
    const auto spread = [&] {
      for (Index index = 0; index < calls_.size(); ++index) {
        const trace::HostEvent& event = calls_.event(index);
        if (event.parent == kNone || roles_[index] != Part::None || calls_[index].data_parallel) continue;
        // Checkpointing runs a whole block again inside one node.
        const bool recomputes = is_backward_node(calls_.event(event.parent)) && !is_backward_node(event) &&
                                event.kind != trace::HostKind::Runtime && event.link != trace::kAbsent;
        if (!recomputes) roles_[index] = beneath(roles_[event.parent]);
      }
    };
    spread();
    for (const BackwardLink& link : calls_.backward_links()) roles_[link.node] = beneath(roles_[link.forward]);
    spread();
  }

  const Calls& calls_;
  std::vector<Operator> operators_;
  std::vector<Part> roles_;
};

}  // namespace

std::vector<AttentionPart> find_unfused_attention(const Calls& calls) { return AttentionMatcher(calls).find(); }

}  // namespace eaves::analysis
