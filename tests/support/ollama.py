"""The real Ollama, with the tiny model."""

import contextlib
import subprocess

from tests.support.llama import TOOLS_FOLDER
from tests.support.running import answers, eventually, free_port

PROGRAM = TOOLS_FOLDER / "ollama/bin/ollama"
# It shows tools, calls and reasoning, which is how Ollama decides that a model can take them.
_TEMPLATE = (
    "{{ range .Tools }}{{ . }}{{ end }}{{ range .Messages }}<{{ .Role }}>"
    "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}"
    '{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}'
    "</tool_call>{{ end }}{{ end }}<assistant>"
)


@contextlib.contextmanager
def ollama(home, context=16384):
    """Yields its URL. Its one model is named m, and stops after a token."""
    url = f"http://127.0.0.1:{free_port()}"
    env = {"HOME": str(home), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(context)}
    parameters = "PARAMETER num_predict 1\nPARAMETER num_thread 1\nPARAMETER temperature 0"
    (home / "Modelfile").write_text(f'FROM {TOOLS_FOLDER / "tiny.gguf"}\nTEMPLATE """{_TEMPLATE}"""\n{parameters}\n')
    process = subprocess.Popen([PROGRAM, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        eventually(lambda: answers(url), 60)
        subprocess.run([PROGRAM, "create", "m"], env=env, cwd=home, check=True, capture_output=True)
        yield url
    finally:
        process.terminate()  # a kill would leave the process that runs its model behind
        process.wait(60)
