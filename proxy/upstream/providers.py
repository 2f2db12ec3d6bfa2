"""Known providers, and all that is special about each. This file is data: no other compares a provider's name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from proxy import __version__

USER_AGENT = b"chatmend/" + __version__.encode()


@dataclass(frozen=True)
class Provider:
    url: str | None  # None where each customer has their own
    profile: str
    domains: tuple[str, ...] = ()  # with their subdomains; none for a server that users run themselves
    older_url: str | None = None  # where older versions listen
    server_header: bytes | None = None  # gives it away wherever it runs
    front_page: bytes | None = None  # does so too, as the body of its reply to GET /
    strips_v1: bool = False
    default_headers: tuple[tuple[bytes, bytes], ...] = ()  # sent unless the client sent them
    image_headers: tuple[tuple[bytes, bytes], ...] = ()  # the same, for a request with an image
    refusal_statuses: tuple[int, ...] = (400, 413, 422)  # mean that the request was not carried out
    bills_by_initiator: bool = False  # only a request that the user started counts, and X-Initiator says which
    skipped_tools: tuple[str, ...] = ()  # the types of Responses tool that it leaves out without a word
    filter_status: int | None = None  # stands for its content filter
    overflows_silently: bool = False  # a 400 without a body means that the conversation is too long
    render_paths: Mapping[str, bytes] = field(default_factory=dict)  # by API; these do not run the model
    api_bases: Mapping[bytes, bytes] = field(default_factory=dict)  # stands for /v1 under a path, if `url` does not
    other_bases: tuple[bytes, ...] = ()  # of URLs for other plans, beside which `api_bases` hold too
    messages_profile: str | None = None  # for a URL that ends in /anthropic
    closes_after_stream: bool = False  # without saying so, and the next request would race that
    key_variable: str | None = None  # where its users keep their key


ANY_PROVIDER = Provider(None, "generic")

PROVIDERS = {
    "llama-server": Provider(
        "http://127.0.0.1:9931/v1",
        "llama-server",
        older_url="http://127.0.0.1:8080/v1",
        skipped_tools=("namespace", "custom"),
        server_header=b"llama.cpp",
        refusal_statuses=(400, 413, 422, 500),
        render_paths={
            "chat": b"/apply-template",
            "responses": b"/v1/responses/input_tokens",
            "messages": b"/v1/messages/count_tokens",
        },
        closes_after_stream=True,
    ),
    "vllm": Provider("http://127.0.0.1:8000/v1", "vllm"),
    "ollama": Provider("http://127.0.0.1:11434/v1", "ollama", front_page=b"Ollama is running"),
    "openai": Provider("https://api.openai.com/v1", "openai", ("api.openai.com",), key_variable="OPENAI_API_KEY"),
    "chatgpt": Provider("https://chatgpt.com/backend-api/codex", "openai", ("chatgpt.com",)),  # for Codex's login
    "azure": Provider(
        None,
        "openai",
        ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
        messages_profile="claude",
    ),
    "copilot": Provider(
        "https://api.githubcopilot.com",
        "copilot",
        ("githubcopilot.com", "copilot-api.*.ghe.com"),
        strips_v1=True,
        filter_status=422,
        bills_by_initiator=True,
        # Agents send these only to Copilot's own host.
        default_headers=((b"editor-version", USER_AGENT),),
        image_headers=((b"copilot-vision-request", b"true"),),
    ),
    "deepseek": Provider(
        "https://api.deepseek.com/v1",
        "deepseek",
        ("deepseek.com",),
        api_bases={b"/v1/messages": b"/anthropic/v1"},
        other_bases=(b"/beta",),
        key_variable="DEEPSEEK_API_KEY",
    ),
    "kimi": Provider(
        "https://api.moonshot.ai/v1",
        "kimi",
        ("moonshot.ai", "moonshot.cn", "kimi.com"),
        api_bases={b"/v1/messages": b"/anthropic/v1"},
        key_variable="MOONSHOT_API_KEY",
    ),
    "mistral": Provider("https://api.mistral.ai/v1", "mistral", ("mistral.ai",), key_variable="MISTRAL_API_KEY"),
    "claude": Provider("https://api.anthropic.com/v1", "claude", ("anthropic.com",), key_variable="ANTHROPIC_API_KEY"),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini",
        ("generativelanguage.googleapis.com", "aiplatform.googleapis.com", "*-aiplatform.googleapis.com"),
        key_variable="GEMINI_API_KEY",
    ),
    "groq": Provider("https://api.groq.com/openai/v1", "groq", ("groq.com",), key_variable="GROQ_API_KEY"),
    "cerebras": Provider(
        "https://api.cerebras.ai/v1",
        "cerebras",
        ("cerebras.ai",),
        overflows_silently=True,
        key_variable="CEREBRAS_API_KEY",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", "openrouter", ("openrouter.ai",), key_variable="OPENROUTER_API_KEY"
    ),
    "fireworks": Provider(
        "https://api.fireworks.ai/inference/v1", "generic", ("fireworks.ai",), key_variable="FIREWORKS_API_KEY"
    ),
    "xai": Provider("https://api.x.ai/v1", "generic", ("x.ai",), key_variable="XAI_API_KEY"),
    "zai": Provider(
        "https://api.z.ai/api/paas/v4",
        "zai",
        ("z.ai", "bigmodel.cn"),
        api_bases={b"/v1/messages": b"/api/anthropic/v1", b"/v1/responses": b"/api/v1"},
        other_bases=(b"/api/coding/paas/v4",),
        key_variable="ZAI_API_KEY",
    ),
    "minimax": Provider(
        "https://api.minimax.io/v1",
        "generic",
        ("minimax.io", "minimaxi.com"),
        api_bases={b"/v1/messages": b"/anthropic/v1"},
        key_variable="MINIMAX_API_KEY",
    ),
    "dashscope": Provider(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "generic",
        ("dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "dashscope-us.aliyuncs.com", "maas.aliyuncs.com"),
        api_bases={b"/v1/messages": b"/apps/anthropic/v1"},
        other_bases=(b"/v1",),
        key_variable="DASHSCOPE_API_KEY",
    ),
}

BY_SERVER_HEADER = {each.server_header: each for each in PROVIDERS.values() if each.server_header}
BY_FRONT_PAGE = {each.front_page: each for each in PROVIDERS.values() if each.front_page}


def provider_at(host: str) -> Provider | None:
    dotted = "." + host.lower().rstrip(".")
    return next((each for each in PROVIDERS.values() if any(fnmatchcase(dotted, "*." + d) for d in each.domains)), None)
