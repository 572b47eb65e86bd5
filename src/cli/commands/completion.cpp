// Shell completion scripts, written from the command table.
#include <fmt/format.h>

#include "commands.h"
#include "eaves/base/error.h"
#include "eaves/base/text.h"
#include "eaves/hardware/catalogue.h"
#include "eaves/hardware/cluster.h"
#include "eaves/model/load.h"

namespace eaves::cli {
namespace {

using Words = std::vector<std::string>;

/// What may stand in one place of a command line.
struct Candidates {
  Words words;
  bool files = false;
};

Words split(std::string_view text, char separator) {
  const std::vector<std::string_view> pieces = split_list(text, separator);
  return {pieces.begin(), pieces.end()};
}

Candidates candidates_for(const Option& option) {
  const std::string& kind = option.value_name;
  if (option.names == "--cluster") return {cluster_preset_names(), true};
  if (option.names.starts_with("--gpu") || kind == "GPU") {
    Candidates gpus;
    for (const Device& device : device_catalogue()) gpus.words.push_back(device.id);
    return gpus;
  }
  return {.words = option.words, .files = kind == "FILE" || kind == "DIR" || kind == "PATH" || kind == "LOG..."};
}

Candidates operands_of(const Command& command) {
  if (command.operand_name == "SHELL") return {{"bash", "fish", "zsh"}};
  if (command.operand_name == "MODEL") return {model::bundled_models(), true};
  if (command.operand_name == "KIND") {
    Candidates kinds;
    for (const CollectiveKind kind : kCollectiveKinds) kinds.words.emplace_back(to_string(kind));
    return kinds;
  }
  return {.files = !command.operand_name.empty()};
}

std::vector<Option> options_of(const Command& command) {
  std::vector<Option> options = command.options;
  options.push_back({"--help", "", "list the options"});
  return options;
}

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string out;
  for (const char c : text) {
    if (contains(special, {&c, 1})) out += '\\';
    out += c;
  }
  return out;
}

std::string bash_offer(const Candidates& candidates) {
  return fmt::format("words='{}' files={}", joined(candidates.words, " "), candidates.files);
}

std::string bash_script(std::span<const Command> commands) {
  Words names;
  Words runners;
  std::string cases;
  for (const Command& command : commands) {
    names.push_back(command.name);
    if (command.takes_child) runners.push_back(command.name);
    Words flags;
    for (const Option& option : options_of(command)) {
      for (const std::string& flag : split(option.names, ',')) {
        flags.push_back(flag);
        if (option.value_name.empty()) continue;
        cases += fmt::format("    '{} {} '*) {} ;;\n", command.name, flag, bash_offer(candidates_for(option)));
      }
    }
    cases += fmt::format("    '{} '*' -') {} ;;\n", command.name, bash_offer({flags}));
    cases += fmt::format("    '{} '*) {} ;;\n", command.name, bash_offer(operands_of(command)));
  }
  return fmt::format(R"sh(# Completion for eaves in bash, from `eaves completion bash`.
_eaves() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} words='' files=false at
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    mapfile -t COMPREPLY < <(compgen -W '{0} --help --version' -- "$word")
    return
  fi
  for ((at = 2; at < COMP_CWORD; at++)); do
    [[ ${{COMP_WORDS[at]}} == -- ]] || continue
    if ((at + 1 == COMP_CWORD)) && [[ ' {1} ' == *" ${{COMP_WORDS[1]}} "* && $word != */* ]]; then
      mapfile -t COMPREPLY < <(compgen -c -- "$word")
    else
      compopt -o default 2>/dev/null
    fi
    return 0
  done
  # The shell cuts --flag=value into three words.
  if [[ $word == = ]]; then word=; elif [[ $before == = ]]; then before=${{COMP_WORDS[COMP_CWORD - 2]}}; fi
  case "${{COMP_WORDS[1]}} $before ${{word:0:1}}" in
{2}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
  if $files && ((${{#COMPREPLY[@]}})); then
    mapfile -t -O "${{#COMPREPLY[@]}}" COMPREPLY < <(compgen -f -- "$word")
    compopt -o filenames 2>/dev/null
  elif $files; then
    compopt -o default 2>/dev/null
  fi
  return 0
}}
complete -F _eaves eaves
)sh",
                     joined(names, " "), joined(runners, " "), cases);
}

std::string zsh_quoted(std::string_view text) {
  std::string out = "'";
  for (const char c : text) out += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return out + "'";
}

std::string zsh_action(const Candidates& candidates) {
  const std::string words = joined(candidates.words, " ");
  if (words.empty()) return candidates.files ? "_files" : " ";
  return candidates.files ? fmt::format("{{compadd {}; _files}}", words) : fmt::format("({})", words);
}

std::string zsh_script(std::span<const Command> commands) {
  std::string summaries;
  std::string cases;
  for (const Command& command : commands) {
    summaries += fmt::format("    {}\n", zsh_quoted(command.name + ':' + command.summary));
    Words specs;
    for (const Option& option : options_of(command)) {
      const bool takes_value = !option.value_name.empty();
      const std::string value =
          takes_value ? fmt::format(":{}:{}", option.value_name, zsh_action(candidates_for(option))) : "";
      for (const std::string& flag : split(option.names, ',')) {
        specs.push_back(zsh_quoted(fmt::format("{}{}{}[{}]{}", option.repeats ? "*" : "", flag,
                                               takes_value && flag.starts_with("--") ? "=" : "",
                                               with_backslashes(trim(option.help), "[]:\\"), value)));
      }
    }
    if (!command.operand_name.empty())
      specs.push_back(zsh_quoted(fmt::format("*:{}:{}", command.operand_name, zsh_action(operands_of(command)))));
    cases += fmt::format("    {})\n      {}_arguments -S \\\n        {} ;;\n", command.name,
                         command.takes_child ? "_eaves_child || " : "", joined(specs, " \\\n        "));
  }
  return fmt::format(R"sh(#compdef eaves
# Completion for eaves in zsh, from `eaves completion zsh`.

# What follows -- is a command line of its own.
_eaves_child() {{
  local cut=${{words[(ie)--]}}
  (( cut < CURRENT )) || return 1
  shift $cut words
  (( CURRENT -= cut ))
  _normal
  return 0
}}

_eaves() {{
  local -a summaries=(
{}  )
  if (( CURRENT == 2 )); then
    _describe command summaries
    return
  fi
  shift words
  (( CURRENT-- ))
  case $words[1] in
{}  esac
}}

if [[ $funcstack[1] == _eaves ]]; then _eaves "$@"; else compdef _eaves eaves; fi
)sh",
                     summaries, cases);
}

std::string fish_quoted(std::string_view text) { return fmt::format("'{}'", with_backslashes(text, "'\\")); }

std::string fish_offer(const Candidates& candidates) {
  const std::string words = candidates.words.empty() ? "" : " -a " + fish_quoted(joined(candidates.words, " "));
  return (candidates.files ? " -F" : " -f") + words;
}

std::string fish_script(std::span<const Command> commands) {
  std::string script = R"sh(# Completion for eaves in fish, from `eaves completion fish`.
function __eaves_in -a command
    set -l words (commandline -opc)
    test "$words[2]" = "$command"; and not contains -- -- $words
end

# What follows -- is a command line of its own.
function __eaves_child
    set -l words (commandline -opc)
    set -e words[1..(contains -i -- -- $words)]
    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct) | string collect -a)
end

complete -c eaves -f
complete -c eaves -n 'contains -- -- (commandline -opc)' -a '(__eaves_child)'
)sh";
  for (const Command& command : commands) {
    script += fmt::format("\ncomplete -c eaves -n '__eaves_in \"\"' -a {} -d {}\n", command.name,
                          fish_quoted(command.summary));
    const std::string start = fmt::format("complete -c eaves -n '__eaves_in {}'", command.name);
    if (!command.operand_name.empty()) script += start + fish_offer(operands_of(command)) + '\n';
    for (const Option& option : options_of(command)) {
      script += start;
      for (const std::string& flag : split(option.names, ','))
        script += flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
      if (!option.value_name.empty()) script += " -r" + fish_offer(candidates_for(option));
      script += fmt::format(" -d {}\n", fish_quoted(trim(option.help)));
    }
  }
  return script;
}

int run_completion(const Invocation& invocation) {
  const std::string shell = joined(invocation.operands, " ");
  if (shell != "bash" && shell != "zsh" && shell != "fish")
    throw UsageError(fmt::format("completion takes bash, zsh or fish; not '{}'", shell));
  fmt::print("{}", (shell == "bash" ? bash_script : shell == "zsh" ? zsh_script : fish_script)(all_commands()));
  return 0;
}

}  // namespace

Command completion_command() {
  return {.name = "completion",
          .summary = "Print the completion script for bash, zsh or fish",
          .examples =
              "source <(eaves completion bash)\n"
              "eaves completion fish > ~/.config/fish/completions/eaves.fish",
          .operand_name = "SHELL",
          .run = &run_completion};
}

}  // namespace eaves::cli
