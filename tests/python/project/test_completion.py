"""`eaves completion`, by pressing Tab in the real shells."""

import os
import pty
import re
import select
import shlex
import shutil
import subprocess

import pytest

# What is typed, and the line after Tab.
CASES = {
    "eaves ana": "eaves analyze",
    "eaves analyze --sal": "eaves analyze --salvage",
    "eaves analyze --salvage my-tr": "eaves analyze --salvage my-trace.json",
    "eaves analyze --gpu a100-sxm-4": "eaves analyze --gpu a100-sxm-40gb",
    "eaves analyze --gpu=a100-sxm-4": "eaves analyze --gpu=a100-sxm-40gb",
    "eaves analyze --show mod": "eaves analyze --show modules",
    "eaves analyze --machine my-tr": "eaves analyze --machine my-trace.json",
    "eaves plan gpt2 --cluster dgx-h1": "eaves plan gpt2 --cluster dgx-h100",
    "eaves estimate gpt2 --sequence-parallel of": "eaves estimate gpt2 --sequence-parallel off",
    "eaves plan llama3-7": "eaves plan llama3-70b",
    "eaves plan my-tr": "eaves plan my-trace.json",
    "eaves plan gpt2 --objective v": "eaves plan gpt2 --objective volume",
    "eaves tune --without jem": "eaves tune --without jemalloc",
    "eaves collective all_r": "eaves collective all_reduce",
    "eaves profile --steps 2 -- my-lau": "eaves profile --steps 2 -- my-launcher",
    "eaves profile -- my-launcher my-tr": "eaves profile -- my-launcher my-trace.json",
    # Nothing to offer: a number, and the job's own flag.
    "eaves analyze --top my-tr": "eaves analyze --top my-tr",
    "eaves profile -- my-launcher --fini": "eaves profile -- my-launcher --fini",
}
# Set-up after which Ctrl-T prints the line and clears it.
BASH = r"""source ./script; bind -x '"\C-t": echo "@$((1+1))@$READLINE_LINE@"; READLINE_LINE='"""
ZSH = r"""bindkey -e; show() { print "@$((1+1))@$BUFFER@"; BUFFER=; }; zle -N show; bindkey '^T' show"""
COMPINIT = "autoload compinit; compinit -u -D"
SHELLS = {
    "bash": ("bash --norc -i", BASH),
    "zsh, sourced": ("zsh -f -i", f"{COMPINIT}; source ./script; {ZSH}"),
    "zsh, installed": ("zsh -f -i", f"cp script _eaves; fpath=($PWD $fpath); {COMPINIT}; {ZSH}"),
}


@pytest.fixture
def place(eaves, tmp_path):
    """Prepares a folder with the shell's script, and gives the options with which to run the shell there."""

    def prepare(shell):
        if not shutil.which(shell):
            pytest.skip(f"{shell} is not installed")
        (tmp_path / "script").write_text(eaves.run("completion", shell).stdout)
        (tmp_path / "my-trace.json").touch()
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/eaves").symlink_to(eaves.path)
        (tmp_path / "bin/my-launcher").touch(0o755)
        path = f"{tmp_path}/bin:{os.environ['PATH']}"
        return {"cwd": tmp_path, "env": {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb"}}

    return prepare


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(place, shell):
    command, set_up = SHELLS[shell]
    options = place(command.split()[0])
    keyboard, terminal = pty.openpty()
    options["env"]["TERM"] = "xterm"

    def type_until(keys, pattern):
        os.write(keyboard, keys.encode())
        seen = ""
        while not (found := re.search(pattern, seen)):
            assert select.select([keyboard], [], [], 60)[0], seen
            seen += os.read(keyboard, 65536).decode(errors="replace")
        return found[1]

    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(command.split(), start_new_session=True, **streams, **options) as process:
        try:
            type_until(f"{set_up}; PS1=ready$((1+1))\n", "(ready2)")
            assert {typed: type_until(f"{typed}\t\x14", "@2@(.*?)@").strip() for typed in CASES} == CASES
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)


def test_fish_completes(place):
    script = "source ./script; for line in $argv; echo (complete -C $line | string split -f1 \\t); end"
    command = ["fish", "--no-config", "-c", script, *CASES]
    done = subprocess.run(command, capture_output=True, text=True, **place("fish"))
    assert done.stderr == ""
    for (typed, wanted), offered in zip(CASES.items(), done.stdout.splitlines(), strict=True):
        start = typed.split()[-1]
        assert [word for word in offered.split() if word.startswith(start)] == wanted.split()[-1:] * (typed != wanted)


def offered_by_bash(script, *words, cwd=None):
    ask = f"COMP_WORDS=(eaves {shlex.join(words)}); COMP_CWORD={len(words)}; _eaves; echo ${{COMPREPLY[*]}}"
    done = subprocess.run(["bash"], input=script + ask, cwd=cwd, capture_output=True, text=True, check=True)
    return done.stdout.split()


def test_every_command_and_flag_of_the_help_is_offered(eaves):
    script = eaves.run("completion", "bash").stdout
    commands = re.findall(r"^  (\w+) {2,}[A-Z]", eaves.run("--help").stdout, re.MULTILINE)
    assert {"analyze", "completion"} <= set(commands)
    for command in commands:
        listed = re.findall(r"^  (?:-\w,)?(--[\w-]+)", eaves.run(command, "--help").stdout, re.MULTILINE)
        assert offered_by_bash(script, command, "--") == [*listed, "--help"]


def test_the_words_offered_are_those_that_the_command_takes(eaves):
    script = eaves.run("completion", "bash").stdout
    for line, flags in {
        "plan gpt2": "--dtype --objective --optimizer --collectives --ties --show",
        "estimate gpt2": "--zero --recompute --sequence-parallel --attention --grad-dtype --optimizer",
        "collective all_reduce --bytes 1": "--method",
        "tune": "--allow --only --without --step-on",
    }.items():
        for flag in flags.split():
            words = [*line.split(), flag]
            refusal = eaves.run(*words, "?", *["--", "true"] * (line == "tune"), status=2).stderr
            taken = re.split(r", | or ", re.search(r"takes (?:one of )?(.*?)[,;] not", refusal)[1])
            assert sorted(offered_by_bash(script, *words, "")) == sorted(taken), flag


def test_a_bundled_model_does_not_hide_a_file(eaves, tmp_path):
    (tmp_path / "alex.json").touch()
    script = eaves.run("completion", "bash").stdout
    assert offered_by_bash(script, "plan", "al", cwd=tmp_path) == ["alexnet", "alex.json"]


def test_help_names_a_command_either_way(eaves):
    assert eaves.run("help", "analyse").stdout == eaves.run("analyze", "--help").stdout
    assert "Usage: eaves plan [OPTIONS] MODEL\n" in eaves.run("help", "plan").stdout


def test_another_shell_is_refused(eaves):
    assert "bash, zsh or fish" in eaves.run("completion", "tcsh", status=2).stderr
