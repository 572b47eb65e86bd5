#include "table.h"

#include <unordered_map>
#include <vector>

#include "builder.h"
#include "eaves/base/text.h"
#include "eaves/ops/model.h"

namespace eaves::ops {
namespace {

std::optional<OpModel> build(const OpCall& call, const Row* row) {
  if (row == nullptr || row->rule->build == nullptr || call.arguments.empty()) return std::nullopt;
  try {
    Builder builder(call, *row);
    row->rule->build(builder);
    return std::move(builder).finish();
  } catch (const Unfit&) {
    return std::nullopt;
  }
}

std::string_view without_underscore(std::string_view name) {
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

}  // namespace

std::span<const NamedRow> named_rows() {
  static const auto all = [] {
    std::vector<NamedRow> entries;
    for (const auto rows : {attention_rows(), contraction_rows(), convolution_rows(), foreach_rows(), fused_rows(),
                            gather_rows(), normalization_rows(), pointwise_rows(), pooling_rows(), recurrent_rows(),
                            reduction_rows(), tensorflow_rows(), view_rows(), wrapper_rows(), xla_rows()}) {
      for (const Row& row : rows) {
        std::string_view names = row.names;
        const std::string space(contains(names, ":: ") ? take_word(names) : "");
        while (!names.empty()) entries.push_back({space + std::string(take_word(names)), &row});
      }
    }
    return entries;
  }();
  return all;
}

const Row* find_row(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Row*> rows;
    for (const NamedRow& entry : named_rows()) rows.emplace(entry.name, entry.row);
    return rows;
  }();
  const bool aten = name.starts_with(kAten);
  if (aten || name.find("::") != std::string_view::npos) {
    const std::string_view key = aten ? name.substr(kAten.size()) : name;
    auto found = by_name.find(key);
    if (found == by_name.end() && key.ends_with('_')) found = by_name.find(key.substr(0, key.size() - 1));
    if (found != by_name.end()) return found->second;
  }
  return aten ? nullptr : row_by_pattern(name);
}

std::string_view to_string(Family family) {
  switch (family) {
    case Family::Other: break;
    case Family::Contraction: return "contraction";
    case Family::Convolution: return "convolution";
    case Family::Attention: return "attention";
    case Family::Recurrent: return "recurrent";
    case Family::Pointwise: return "pointwise";
    case Family::Reduction: return "reduction";
    case Family::Normalization: return "normalization";
    case Family::View: return "view";
    case Family::Gather: return "gather";
    case Family::Foreach: return "foreach";
    case Family::Collective: return "collective";
  }
  return "other";
}

OpInfo classify(std::string_view name) {
  const Row* row = find_row(name);
  return row != nullptr ? OpInfo{row->rule->family, row->nesting, row->rule->matrix} : OpInfo{};
}

bool delegates(std::string_view outer, std::string_view inner) {
  if (outer == inner) return true;
  if (transformer_engine_row(outer) != nullptr) return classify(inner).matrix;  // Another library's, of the same name.
  constexpr std::string_view kForeach = "aten::_foreach_";
  if (!outer.starts_with(kForeach) || !inner.starts_with(kAten)) return false;
  const std::string_view each = without_underscore(outer.substr(kForeach.size()));
  const std::string_view plain = without_underscore(inner.substr(kAten.size()));
  if (each == "norm") return plain == "linalg_vector_norm";
  if (each == "maximum") return plain == each || plain == "clamp_min";
  if (each == "minimum") return plain == each || plain == "clamp_max";
  return plain == each;
}

std::optional<OpModel> model_of(const OpCall& call) { return build(call, find_row(call.name)); }

Cost cost_of(const OpCall& call) {
  const Row* row = find_row(call.name);
  if (row == nullptr) return {};
  const Rule& rule = *row->rule;
  Cost cost{.family = rule.family, .rule = rule.description};
  if (rule.family == Family::View) {
    cost.matrix_flops = cost.flops = cost.bytes = 0;
  } else if (const std::optional<OpModel> model = build(call, row)) {
    cost = evaluate(*model);
  } else if (row->nesting == Nesting::Work && !rule.matrix) {
    cost.matrix_flops = 0;
  }
  return cost;
}

}  // namespace eaves::ops
