"""The pipeline with a function in place of its upstream."""

import asyncio
import functools
import json
from unittest.mock import Mock

from proxy.apis import APIS
from proxy.errors import ProxyError
from proxy.learning.memory import CureMemory
from proxy.pipeline.answering import Answering, ReplySettings
from proxy.pipeline.handler import handle
from proxy.pipeline.policy import LoopLimits, Policy, ShapeLimits
from proxy.pipeline.prepare import Body
from proxy.pipeline.sender import Sender
from proxy.pipeline.worker import Worker
from proxy.repair.plan import make_plan
from proxy.repair.profiles import profile_layers
from proxy.replies.rules import REPLY_RULES
from proxy.reply import Reply
from proxy.telemetry.outcome import Outcome, RequestInfo
from proxy.upstream.providers import ANY_PROVIDER, PROVIDERS

_WORKER = Worker()


@functools.lru_cache(4096)
def _plan(profile, model, api, learned):
    return make_plan(*profile_layers(profile, model, api=api), json.loads(learned))


class Fake:
    """`judge` sees each request. It returns nothing to accept it, a refusal's text, or a status and a text."""

    def __init__(self, judge, provider=None, profile="generic", served="m", guess=True, api="chat"):
        self.api = api
        self.judge, self.profile, self.served, self.guess = judge, profile, served, guess
        provider = PROVIDERS.get(provider, ANY_PROVIDER)
        self.refusal_statuses, self.can_render, self.caller = (
            provider.refusal_statuses,
            bool(provider.render_paths),
            b"me",
        )
        self.memory = CureMemory()
        self.sent, self.probes, self.open_replies = [], [], 0

    def ask(self, request, **headers):
        """The Outcome. `text` is then the body that the client got."""
        self.sent = []
        return asyncio.run(self.asking(request, **headers))

    def insist(self, request, **headers):
        """As an agent does that is given an error: it asks once more. The last Outcome."""
        outcome = self.ask(request, **headers)
        return outcome if outcome.status == 200 else self.ask(request, **headers)

    def settle(self, request, **headers):
        """Asks until a guess has been narrowed down, so that a request takes one attempt. The last Outcome."""
        outcome = self.insist(request, **headers)
        for _ in range(20):
            before, outcome = self.sent[-1], self.ask(request, **headers)
            assert outcome.status == 200
            if self.sent == [before]:
                return outcome
        raise AssertionError("it never settled")

    async def asking(self, request, **headers):
        data, tries, error = json.dumps(request).encode(), [], None
        pairs = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
        options = {"caller": self.caller, "learns": True, "guesses": self.guess}
        policy = Policy(pairs, self.memory.recall, self._plan, ShapeLimits(), LoopLimits(reject=25), **options)
        try:
            handled = await handle(Sender(Body(data, data), APIS[self.api], policy, self, _WORKER, tries), self.memory)
            reply = await Answering(handled, ReplySettings(REPLY_RULES, False, 240, True), Mock(), Mock()).reply()
            self.text = b"".join([chunk async for chunk in reply.chunks()]).decode()
            await reply.close()
        except ProxyError as raised:
            error = raised
        except asyncio.CancelledError:
            pass  # a hang-up
        return Outcome.of(RequestInfo("fake"), tries, error)

    def _plan(self, model, learned):
        return _plan(self.profile, model, self.api, json.dumps(learned))

    def _verdict(self, request):
        verdict = self.judge(request)
        status, text = verdict if isinstance(verdict, tuple) else (400, verdict) if verdict else (200, None)
        return status, json.dumps({"error": {"message": text}} if text else {"model": self.served}).encode()

    async def send(self, attempt, is_resend):
        self.sent.append(request := json.loads(attempt.body))
        await asyncio.sleep(0)  # lets requests that were asked together overlap
        status, body = self._verdict(request)
        closed = []

        async def chunks():
            yield body

        async def close():
            self.open_replies -= not closed
            closed.append(True)

        self.open_replies += 1
        return Reply(status, [], chunks(), close)

    async def render(self, body, api):
        self.probes.append(json.loads(body))
        return self._verdict(self.probes[-1])[0], json.dumps({"prompt": body.decode()}).encode()

    def count_response(self, status):
        pass

    def meaning(self, status, body):
        return None

    async def catch_up(self, attempt, with_reasoning):
        return False

    async def before_learning(self, scope):
        pass
