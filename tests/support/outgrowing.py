"""A real agent on a task that outgrows a context which it was not told of. A mock plays the model."""

import contextlib
import itertools
import json
import shutil
import sys

import yaml

from tests.support import limits
from tests.support.agents import all_done, one_turn, place, recipe, set_up_codex, set_up_hermes, write
from tests.support.isolated import run_isolated
from tests.support.llama import TEMPLATES, llama_client, llama_server
from tests.support.replies import Said, spelt

AGENTS = ("codex", "claude", "opencode", "hermes", "pi")
WORDINGS = ("the real llama-server", "Copilot", "DeepSeek", "Kimi")
_TEMPLATE = TEMPLATES / "llama.cpp/Qwen-Qwen2.5-7B-Instruct.jinja"  # It takes every agent's history as it comes.
_FILE = "".join(f"line {number} of some words that fill a file\n" for number in range(240))
_FILES_THAT_FIT = 12


def _reading(agent, name):
    return {
        "codex": ("exec_command", {"cmd": f"cat {name}"}),
        "claude": ("Bash", {"command": f"cat {name}"}),
        "opencode": ("bash", {"description": "d", "command": f"cat {name}"}),
        "hermes": ("read_file", {"path": name}),
        "pi": ("bash", {"command": f"cat {name}"}),
    }[agent]


class _Worded:
    """A mock's verdicts, in one server's words."""

    def __init__(self, wording):
        self.wording, self.file_tokens = wording, len(_FILE) // 4

    def set_limit(self, first):
        """Returns how many files fill the context."""
        room = _FILES_THAT_FIT * self.file_tokens + limits.room_asked(first.json) * (self.wording in limits.WITH_ANSWER)
        self.limit = int(limits.tokens_in(first.json)) + room
        return room // self.file_tokens

    def refusal(self, request):
        return limits.verdict(request.json, self.wording, self.limit)


class _Real:
    """The real llama-server's verdicts. One with a tiny context counts the tokens, so that no model has to run."""

    def __init__(self, stack):
        self._stack, self._counter = stack, stack.enter_context(llama_server(_TEMPLATE, "-c", "256"))

    def set_limit(self, first):
        self.limit = (self._tokens(first) + _FILES_THAT_FIT * len(_FILE)) // 256 * 256
        self._judge = self._stack.enter_context(llama_server(_TEMPLATE, "-c", str(self.limit)))
        return _FILES_THAT_FIT

    def refusal(self, request):
        return self._error(self._judge, request) if self._tokens(request) >= self.limit else None

    def _tokens(self, request):
        return self._error(self._counter, request)["error"]["n_prompt_tokens"]

    def _error(self, url, request):
        with llama_client(url) as client:
            return client.post(request.target, content=request.body).json()


class Model:
    """A mock's handler. It reads files until it has read more than its context holds, and summarises when asked to."""

    def __init__(self, agent, work, judge):
        self._agent, self._work, self._judge, self._numbers = agent, work, judge, itertools.count(1)
        self.to_read, self.read, self.refused, self.summaries, self.was_trimmed = None, 0, 0, 0, False

    def __call__(self, request):
        api = next((each for each in ("chat", "responses", "messages") if each in request.target), None)
        if not api or request.body in (b"", b"{}") or "count_tokens" in request.target:
            return all_done(request) if api and "count_tokens" not in request.target else request.refuse("No", 404)
        self.to_read = self.to_read or self._judge.set_limit(request) + 2
        if error := self._judge.refusal(request):
            self.refused += 1
            return request.reply(error, 400)
        self.was_trimmed |= b"out to fit the context" in request.body
        number, said = next(self._numbers), self._answer(request)
        if not request.json.get("stream"):
            return request.reply(spelt(api, said))
        ids = {b'"c0"': b'"c%d"' % number, b'"fc_0"': b'"fc_%d"' % number, b'"msg_1"': b'"msg_%d"' % number}
        events = b"".join(spelt(api, said, 1000))
        for old, new in ids.items():  # Agents skip a call whose id they have seen.
            events = events.replace(old, new)
        return request.stream(events)

    def _answer(self, request):
        if not request.json.get("tools") or b"create a detailed summary of" in request.body:
            self.summaries += 1
            return Said("<summary>Some files were read.</summary>")
        if self.read == self.to_read:
            return Said("All done.")
        self.read += 1
        (self._work / f"{self.read}.txt").write_text(f"file {self.read}\n{_FILE}")
        name, arguments = _reading(self._agent, f"{self.read}.txt")
        return Said(calls=((name, json.dumps(arguments)),))


def _directly(agent, home, mock, command):
    """The command, once the agent's recipe has been pointed at the mock."""
    if agent == "codex":
        write(
            file := home / ".codex/config.toml", file.read_text().partition("model =")[0] + recipe("Codex", mock.port)
        )
    elif agent == "claude":
        variables = [f"ANTHROPIC_BASE_URL={mock.url}", "ANTHROPIC_API_KEY=made-up"]
        return [shutil.which("env"), *variables, *command, "--model", "MODEL"]
    elif agent == "opencode":
        write(home / "work/opencode.json", recipe("opencode", mock.port))
    elif agent == "pi":
        write(home / ".pi/agent/models.json", recipe("pi", mock.port))
        return [*command, "--provider", "chatmend", "--model", "MODEL"]
    else:
        set_up_hermes(home, others=_COMPRESSING, **yaml.safe_load(recipe("Hermes Agent", mock.port))["model"])
    return command


_COMPRESSING = {"compression": {"enabled": True}}  # as it is by default


def outgrow(agent, wording, mock, home, is_direct=False, most=1):
    """Returns how often "go on" was needed, or None if `most` times were not enough. Then the Model, and the output."""
    set_up_codex(home)
    set_up_hermes(home, others=_COMPRESSING)
    options, run = place(home, API_KEY="made-up"), [sys.executable, "-m", "proxy", "run", "--model", "m"]
    with contextlib.ExitStack() as stack:
        judge = _Worded(wording) if wording in limits.WORDINGS else _Real(stack)
        mock.handler = model = Model(agent, options["cwd"], judge)
        for go_ons in range(most + 1):
            command = one_turn(agent, "Go on" if go_ons else "Read all the files", resume=go_ons > 0)
            command = [{"Bash(echo:*)": "Bash(cat:*)", "20": "90"}.get(each, each) for each in command]
            through = [*run, "--agent", agent, "--upstream", mock.url, "--", *command]
            output = run_isolated(_directly(agent, home, mock, command) if is_direct else through, mock.port, **options)
            if "All done." in output:
                return go_ons, model, output
    return None, model, output
