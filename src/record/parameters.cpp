#include "eaves/record/parameters.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "eaves/base/error.h"
#include "eaves/base/text.h"

namespace eaves::record {
namespace {

bool starts_name(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_name(char c) { return starts_name(c) || (c >= '0' && c <= '9') || c == '-'; }
bool is_name(std::string_view text) {
  return !text.empty() && starts_name(text.front()) && std::ranges::all_of(text, continues_name);
}

/// "batch:accumulate" and "8:4" each have two.
std::vector<std::string> linked_parts(std::string_view text) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == ':') {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

Assignment unlinked(const Assignment& values) {
  Assignment result;
  for (const auto& [name, value] : values) {
    const std::vector<std::string> names = linked_parts(name);
    const std::vector<std::string> parts = names.size() == 1 ? std::vector{value} : linked_parts(value);
    for (std::size_t i = 0; i < names.size(); ++i) result[names[i]] = parts.at(i);
  }
  return result;
}

std::string substitute_word(std::string_view word, const Assignment& values) {
  std::string result;
  while (!word.empty()) {
    const std::size_t close = word.front() == '{' ? word.find_first_of("{}", 1) : std::string_view::npos;
    const bool closed = close != std::string_view::npos && word[close] == '}';
    const auto found = closed ? values.find(std::string(word.substr(1, close - 1))) : values.end();
    if (found == values.end()) {
      result += word.front();
      word.remove_prefix(1);
    } else {
      result += found->second;
      word.remove_prefix(close + 1);
    }
  }
  return result;
}

}  // namespace

std::vector<std::string> parse_values(std::string_view list, std::string_view flag) {
  std::vector<std::string> values(1);
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (list.substr(i).starts_with("\\,")) {
      values.back() += list[++i];
    } else if (list[i] == ',') {
      values.emplace_back();
    } else {
      values.back() += list[i];
    }
  }
  for (const std::string& value : values) {
    if (value.empty()) throw UsageError(fmt::format("{} has an empty value in '{}'", flag, list));
    if (std::ranges::count(values, value) > 1) throw UsageError(fmt::format("{} lists '{}' twice", flag, value));
  }
  return values;
}

std::vector<Parameter> parse_parameters(std::span<const std::string> texts) {
  std::vector<Parameter> parameters;
  std::set<std::string> seen;
  for (const std::string_view text : texts) {
    const std::size_t equals = text.find('=');
    const std::string name(text.substr(0, equals));
    const std::vector<std::string> names = linked_parts(name);
    if (equals == std::string_view::npos || !std::ranges::all_of(names, is_name)) {
      throw UsageError(fmt::format("--param takes NAME=V1,V2, as in batch=16,32, not '{}'", text));
    }
    for (const std::string& each : names) {
      if (!seen.insert(each).second)
        throw UsageError(fmt::format("--param {} is given twice; list its values once, with commas", each));
    }
    parameters.push_back({.name = name, .values = parse_values(text.substr(equals + 1), "--param " + name)});
    for (const std::string& value : parameters.back().values) {
      if (names.size() > 1 && linked_parts(value).size() != names.size())
        throw UsageError(
            fmt::format("--param {} takes {} values joined by colons, not '{}'", name, names.size(), value));
    }
  }
  return parameters;
}

bool mentions(std::span<const std::string> argv, std::string_view name) {
  const std::string placeholder = fmt::format("{{{}}}", name);
  return std::ranges::any_of(argv, [&](const std::string& word) { return contains(word, placeholder); });
}

void require_mentioned(std::span<const Parameter> parameters, std::span<const std::string> argv) {
  for (const Parameter& parameter : parameters) {
    for (const std::string& name : linked_parts(parameter.name)) {
      if (mentions(argv, name)) continue;
      throw UsageError(
          fmt::format("the command never uses {{{0}}}; put it where the value belongs, as in --{0} {{{0}}}", name));
    }
  }
}

std::vector<std::string> substitute(std::span<const std::string> argv, const Assignment& values) {
  std::vector<std::string> words;
  words.reserve(argv.size());
  const Assignment each = unlinked(values);
  for (const std::string& word : argv) words.push_back(substitute_word(word, each));
  return words;
}

Secrets secrets_of(std::span<const std::string> command, std::span<const Parameter> parameters) {
  Assignment first;
  for (const Parameter& parameter : parameters) first[parameter.name] = parameter.values.front();
  Secrets secrets(substitute(command, first));
  for (const Parameter& parameter : parameters) {
    Assignment values = first;
    for (const std::string& value : parameter.values) {
      values[parameter.name] = value;
      secrets.learn(substitute(command, values));
      secrets.learn(std::array{parameter.name + '=' + value});
    }
  }
  return secrets;
}

std::map<std::string, std::string> thread_environment(int threads) {
  // PyTorch prefers MKL's variable to OpenMP's, so an inherited one has to be replaced too.
  const std::string count = std::to_string(threads);
  return {{"MKL_NUM_THREADS", count}, {"OMP_NUM_THREADS", count}, {"OPENBLAS_NUM_THREADS", count}};
}

std::string command_line(const process::Launch& launch) {
  std::string line;
  for (const auto& [name, value] : launch.environment) {
    line += fmt::format("{}={} ", name, process::shell_line(std::array{value}));
  }
  return line + process::shell_line(launch.argv);
}

}  // namespace eaves::record
