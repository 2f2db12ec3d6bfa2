"""Healthy conversations, and ways to damage them.

Everything real carries a numbered token, so that a test can follow it through a repair: <U1> in user
and system text, <A2> in assistant text, <F4> in a refusal, <C3> in a call's arguments and <R3> in that call's result,
<I5> in an image and <P6> in a part of an unknown type.
"""

import itertools
import json
import re

from tests.support.messages import TOOLS, assistant, call, calls, result, say, system, text, user

MISENCODINGS = [
    json.loads,
    json.dumps,
    lambda good: f"```json\n{good}\n```",
    lambda good: good[:-1] + ",}",
    lambda good: repr(json.loads(good)),
    lambda good: f"[{good}]",
    lambda good: good * 3,
    lambda good: good[:-1] + ', "more": "a\nb"}',
    lambda good: good[:-1] + ', "half": "\\ud83d"}',
]


class Writer:
    """`rng` is a random.Random, which Hypothesis supplies."""

    def __init__(self, rng):
        self.rng = rng
        self.numbers = itertools.count(1)
        self.traceable = True
        self.cut = set()  # calls whose arguments were destroyed

    def image(self):
        return {"type": "image_url", "image_url": {"url": f"https://example.com/<I{next(self.numbers)}>"}}

    def words(self, kind):
        token = f"<{kind}{next(self.numbers)}>"
        return self.rng.choice([token, token, [text(token)]])

    def exchange(self):
        """One question, some rounds of calls and an answer, fit for every provider."""
        messages = [user(self.words("U"))]
        for _ in range(self.rng.randint(0, 2)):
            numbers = [next(self.numbers) for _ in range(self.rng.randint(1, 3))]
            made = [call(f"id{n:07}", json.dumps({"path": f"<C{n}>", "size": 10**30 + n})) for n in numbers]
            messages.append(calls(*made, content=self.rng.choice([None, "", self.words("A")])))
            messages += [result(f"id{n:07}", f"<R{n}>") for n in numbers]
        return [*messages, assistant(self.words("A"))]

    def healthy(self):
        messages = [system(self.words("U"))] if self.rng.random() < 0.5 else []
        for _ in range(self.rng.randint(1, 3)):
            messages += self.exchange()
        return {"model": "m", "messages": messages[:-1], "tools": TOOLS, "seed": 10**25}

    def damaged(self):
        request = self.healthy()
        self.rng.choice([self.leave_ids, self.leave_ids, self.reuse_ids, self.foreign_ids, self.lose_ids])(request)
        if self.rng.random() < 0.3:
            return self.hard_to_pair(request)
        # Moving a result past a reused or missing id would leave no way to tell whose it is.
        ids = [each.get("id") for each in self.all_calls(request)]
        self.traceable = (
            len(set(ids)) == len(ids) and all(ids) and all(r.get("tool_call_id") for r in self.results(request))
        )
        kinds = [
            self.arguments,
            self.shape,
            self.empties,
            self.noise,
            self.extras,
            self.content,
            self.ending,
            self.head,
        ]
        if self.traceable:
            kinds += [self.lose_result, self.displace, self.split, self.repeat, self.orphan]
        for _ in range(self.rng.randint(1, 6)):
            self.rng.choice(kinds)(request)
        return request

    def after_a_reply(self):
        asked = user(self.words("U"))
        endings = [[], [asked], [asked, assistant(self.words("A"))], [assistant("")], [user("")], [asked, calls()]]
        return self.rng.choice(endings)

    def hard_to_pair(self, request):
        """One result that is hard to pair, amid damage that leaves its evidence alone."""
        ids = [each.get("id") for each in self.all_calls(request)]
        kinds = [self.calls_first, self.interrupt]
        if len(set(ids)) == len(ids) and all(ids) and all(r["tool_call_id"] for r in self.results(request)):
            kinds += [self.near_id, self.unknown_id, self.early, self.other_form]
        self.rng.choice(kinds)(request)
        for _ in range(self.rng.randint(0, 3)):
            self.rng.choice([self.arguments, self.empties, self.extras, self.content, self.ending])(request)
        return request

    def near_id(self, request):
        for each, answer in self.some(list(zip(self.all_calls(request), self.results(request), strict=True))):
            own = f"call_{next(self.numbers)}_abcdefghijklmnop"
            each["id"], answer["tool_call_id"] = self.rng.choice(
                [
                    (own + "|fc_1", own),
                    (own, own + "|fc_1"),
                    (own, own + " "),
                    (own, own[:12]),
                    (own + ".x", own + "_x"),
                ]
            )

    def unknown_id(self, request):
        for answer in self.some(self.results(request)):
            answer["tool_call_id"] = "unknown"

    def rounds(self, request):
        """The place of each turn with calls, and how many it has."""
        return [(place, len(m["tool_calls"])) for place, m in enumerate(request["messages"]) if m.get("tool_calls")]

    def early(self, request):
        for place, _ in self.some(self.rounds(request)):
            request["messages"].insert(place, request["messages"].pop(place + 1))

    def interrupt(self, request):
        for place, _ in self.some(self.rounds(request)):
            request["messages"].insert(place + 1, user(self.words("U")))

    def calls_first(self, request):
        """Two turns call, and only then do the results of both come."""
        rounds = self.rounds(request)
        for (place, count), _ in self.some([(a, b) for a, b in itertools.pairwise(rounds) if sum(a) + 1 == b[0]]):
            request["messages"].insert(place + 1, request["messages"].pop(place + count + 1))

    def other_form(self, request):
        for place, _ in self.some([each for each in self.rounds(request) if each[1] == 1]):
            (made,) = request["messages"][place].pop("tool_calls")
            name, arguments = made["function"]["name"], json.loads(made["function"]["arguments"])
            said = request["messages"][place]["content"] or []
            said = [text(said)] if isinstance(said, str) else said
            tagged = f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"
            request["messages"][place].update(
                self.rng.choice(
                    [
                        {"function_call": made["function"]},
                        {"content": [*said, {"type": "tool_use", "id": made["id"], "name": name, "input": arguments}]},
                        {"content": [*said, text(tagged)]},
                    ]
                )
            )

    def all_calls(self, request):
        lists = [m["tool_calls"] for m in request["messages"] if isinstance(m.get("tool_calls"), list)]
        return [each for listed in lists for each in listed if each and "function" in each]

    def results(self, request):
        return [m for m in request["messages"] if m["role"] == "tool" and m["content"] != "orphaned"]

    def some(self, items):
        return [self.rng.choice(items)] if items else []

    def insert(self, request, *new, anywhere=True):
        messages = request["messages"]
        places = [
            p for p in range(len(messages) + 1) if anywhere or p == len(messages) or messages[p]["role"] == "user"
        ]
        place = self.rng.choice(places)
        messages[place:place] = new

    def leave_ids(self, request):
        pass

    def reuse_ids(self, request):
        shared = self.rng.choice(["call_0", "functions.read_file:0", "abcDEF123"])
        for each, answer in zip(self.all_calls(request), self.results(request), strict=True):
            each["id"] = answer["tool_call_id"] = shared

    def foreign_ids(self, request):
        shape = self.rng.choice(["functions.read_file:{}", "call_" + "x" * 50 + "{}", "a|b.{}"])
        for number, (each, answer) in enumerate(zip(self.all_calls(request), self.results(request), strict=True)):
            each["id"] = answer["tool_call_id"] = shape.format(number)

    def lose_ids(self, request):
        on_call, on_result = self.rng.choice([(True, False), (False, True), (True, True)])
        for each, answer in zip(self.all_calls(request), self.results(request), strict=True):
            if self.rng.random() < 0.7:
                if on_call:
                    each["id"] = self.rng.choice([None, ""])
                if on_result:
                    answer["tool_call_id"] = self.rng.choice([None, ""])

    def arguments(self, request):
        for each in self.some(self.all_calls(request)):
            good = each["function"]["arguments"]
            if not (isinstance(good, str) and re.fullmatch(r'\{"path": "<C\d+>", "size": \d+\}', good)):
                continue
            if self.rng.random() < 0.5:
                each["function"]["arguments"] = self.rng.choice(MISENCODINGS)(good)
            else:
                self.cut.add(re.search(r"\d+", good)[0])
                each["function"]["arguments"] = self.rng.choice([good[:5], good[:-1], "", None, "[1]", '{"a": NaN}'])

    def shape(self, request):
        for each in self.some(self.all_calls(request)):
            if self.rng.random() < 0.3:
                each.pop("type", None)
            else:
                each["function"]["name"] = self.rng.choice(["", None, "files.read", "x" * 70])
        for message in self.some([m for m in request["messages"] if m["role"] == "assistant"]):
            listed = message.get("tool_calls")
            if not listed:
                message["tool_calls"] = self.rng.choice([[], None, False, "", [None]])
            elif isinstance(listed, list):
                message["tool_calls"] = listed[0] if len(listed) == 1 and listed[0] else [*listed, None]

    def empties(self, request):
        content = self.rng.choice(["", None, " \n", [], [text("")]])
        keys = self.rng.choice([{}, {"tool_calls": []}, {"reasoning_content": " "}, {"name": "bot"}])
        self.insert(request, *[assistant(content, **keys) for _ in range(self.rng.randint(1, 3))])

    def noise(self, request):
        new = self.rng.choice(
            [
                user(self.words("U")),
                say(self.rng.choice(["system", "developer"]), self.words("U")),
                say(self.rng.choice(["user", "system"]), self.rng.choice(["", None, [text(" ")]])),
                assistant(self.words("A")),
                assistant(self.words("A"), reasoning_opaque="signed"),
                assistant([{"type": "novel", "value": f"<P{next(self.numbers)}>"}]),
                assistant(self.rng.choice(["", None]), reasoning_content="hm"),
                assistant(None, refusal=f"<F{next(self.numbers)}>"),
            ]
        )
        self.insert(request, new, anywhere=self.traceable)

    def extras(self, request):
        for message in self.some([m for m in request["messages"] if m.get("content")]):
            message[self.rng.choice(["metadata", "cache_control", "api_content"])] = {"n": 10**30}
            if message["role"] == "assistant":
                message[self.rng.choice(["reasoning", "reasoning_content"])] = "hm"
        if self.rng.random() < 0.4:
            request.update(tools=[], tool_choice="auto")

    def content(self, request):
        for message in self.some(
            [m for m in request["messages"] if isinstance(m.get("content"), str) and m["content"] != "orphaned"]
        ):
            words = message["content"]
            options = [words + "\ud83d", [text(""), text(words)]] if words.strip() else [words]
            if message["role"] in ("tool", "user") and words.strip():
                options.append([text(words), *(self.image() for _ in range(self.rng.randint(1, 2)))])
            if message["role"] == "tool":
                options += [{"out": words}, [words], None]
            message["content"] = self.rng.choice(options)

    def ending(self, request):
        request["messages"].append(assistant(self.words("A"), **self.rng.choice([{}, {"prefix": True}])))

    def head(self, request):
        if request["messages"] and request["messages"][0]["role"] in ("user", "system"):
            del request["messages"][0]

    def lose_result(self, request):
        for answer in self.some(self.results(request)):
            request["messages"].remove(answer)

    def displace(self, request):
        messages = request["messages"]
        for answer in self.some(self.results(request)):
            place = messages.index(answer)
            messages.insert(self.rng.randint(place, len(messages) - 1), messages.pop(place))

    def split(self, request):
        messages = request["messages"]
        for message in self.some(
            [m for m in messages if isinstance(m.get("tool_calls"), list) and m["tool_calls"][1:]]
        ):
            messages.insert(messages.index(message) + 1, calls(message["tool_calls"].pop()))

    def repeat(self, request):
        messages = request["messages"]
        for answer in self.some(self.results(request)):
            again = {**answer, "content": self.rng.choice([answer["content"], "and more", None])}
            messages.insert(messages.index(answer) + 1, again)

    def orphan(self, request):
        self.insert(request, result("gone", "orphaned"))
