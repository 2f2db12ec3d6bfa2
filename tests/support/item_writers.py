"""Seeded Responses and Messages conversations, healthy and damaged. It imports nothing from the product.

Every text holds a numbered token, so that a test can see what became of it: <U1> a user's, <S1> a system's, <A1> an
assistant's, <K1> reasoning, <C1> a call's arguments, <R1> its result, and <P1> something of an unknown kind.
"""

import copy
import itertools
import json

from tests.support import items as build


class _Writer:
    def __init__(self, random):
        self.random = random
        self._numbers = itertools.count(1)
        self.cut = set()  # the numbers of calls whose arguments cannot be recovered
        self.unasked = set()  # of results whose call is gone

    def words(self, kind):
        return f"<{kind}{next(self._numbers)}>" + self.random.choice(["", " and é", " 😀", "\nmore"])

    def chance(self, share):
        return self.random.random() < share

    def arguments(self, number):
        return {"path": f"<C{number}>", "size": 10**30 + number}

    def exchange(self):
        entries = self.asking()
        for _ in range(self.random.randint(0, 2)):
            reply = self.reply(self.random.choice([1, 1, 2, 3]))
            entries += reply + self.outputs(reply)
        return entries + self.reply(0)

    def healthy(self):
        entries = self.opening()
        for _ in range(self.random.randint(0, 3)):
            entries += self.exchange()
        return self.request(entries + self.asking())

    def damaged(self):
        request = self.healthy()
        self.damage(request[self.key], self.random.randint(1, 4))
        return request

    def damage(self, entries, count):
        for _ in range(count):
            self.random.choice(self.DAMAGE)(self, entries)

    def anywhere(self, entries, *new):
        place = self.random.choice([len(entries), self.random.randint(0, len(entries))])
        entries[place:place] = new

    def number_of(self, call):
        text = json.dumps(call)
        return text.partition("<C")[2].partition(">")[0]


class ResponsesWriter(_Writer):
    key = "input"

    def request(self, entries):
        extra = {"instructions": self.words("S")} if self.chance(0.2) else {}
        return build.responses(*entries, seed=10**25, **extra)

    def opening(self):
        return [build.said("developer", self.words("S")) for _ in range(self.random.choice([0, 0, 1, 2]))]

    def asking(self):
        def one():
            if self.chance(0.1):
                return build.said("user", [{"type": "input_text", "text": self.words("U")}, build.input_image()])
            return (
                {"role": "user", "content": self.words("U")}
                if self.chance(0.3)
                else build.said("user", self.words("U"))
            )

        return [one() for _ in range(self.random.choice([1, 1, 2]))]

    def reply(self, calls, signed=False):
        number, style = next(self._numbers), "encrypted" if signed else self.random.choice(["encrypted", "plain", ""])
        made = [build.said("assistant", self.words("A"), phase="commentary")] * (not calls or self.chance(0.3))
        if self.chance(0.1) and not signed:
            made.insert(0, {"type": "web_search_call", "status": "completed", "action": {"query": "q"}})
        made += [self.call() for _ in range(calls)]
        for place, item in enumerate(made):
            prefix = {"message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}.get(item["type"], "x")
            if style == "encrypted" or self.chance(0.5):
                item["id"] = f"{prefix}_{'' if style == 'encrypted' else 'bare'}{number}_{place}"
        thought = {"encrypted": [build.encrypted(number)], "plain": [build.plain_reasoning(self.words("K"))], "": []}
        return thought[style] + made

    def call(self):
        number = next(self._numbers)
        call_id, token = f"call_{number:04}", f"<C{number}>"
        if self.chance(0.1):
            return {"type": "custom_tool_call", "call_id": call_id, "name": "patch", "input": token + " {"}
        if self.chance(0.1):
            return {"type": "shell_call", "call_id": call_id, "action": {"commands": [token]}}
        return build.function_call(call_id, json.dumps(self.arguments(number)))

    def outputs(self, reply):
        def one(call):
            text, kind = f"<R{self.number_of(call)}>", call["type"]
            if kind == "shell_call":
                text = [{"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
            elif self.chance(0.2):
                text = [{"type": "input_text", "text": text}, *[build.input_image()] * self.chance(0.3)]
            return build.output(call["call_id"], text, type=f"{kind}_output")

        return [one(item) for item in reply if "call_id" in item]

    def _pick(self, entries, *kinds):
        return self.random.choice([item for item in entries if item.get("type") in kinds] or [{}])

    def _an_output(self, entries):
        return self._pick(entries, "function_call_output", "custom_tool_call_output", "shell_call_output")

    def _pair(self, entries):
        call = self._pick(entries, "function_call")
        number = self.number_of(call)
        return [call, *(item for item in entries if f"<R{number}>" in json.dumps(item))] if number else []

    def cut_arguments(self, entries):
        for call in self._pair(entries)[:1]:
            self.cut.add(self.number_of(call))
            call["arguments"] = '{"path": "<C' + self.number_of(call) + '>", "si'

    def misencode(self, entries):
        call = self._pick(entries, "function_call")
        if isinstance(call.get("arguments"), str) and call["arguments"].endswith("}"):
            call["arguments"] = self.random.choice([json.loads, json.dumps, "```{}```".format])(call["arguments"])

    def lose_output(self, entries):
        entries[:] = [item for gone in [self._an_output(entries)] for item in entries if item is not gone]

    def stray_output(self, entries):
        self.unasked.add(number := str(next(self._numbers)))
        self.anywhere(entries, build.output(f"lost{number}", f"<R{number}>"))

    def repeat_output(self, entries):
        if item := self._an_output(entries):
            entries.insert(entries.index(item) + 1, copy.deepcopy(item))

    def move_output(self, entries):
        if (item := self._an_output(entries)) and item.get("call_id", "").startswith("call_"):
            entries.remove(item)
            self.anywhere(entries, item)

    def odd_output(self, entries):
        if item := self._pick(entries, "function_call_output"):
            item["output"] = {"data": item["output"]}

    def odd_ids(self, entries):
        pair = self._pair(entries)
        is_adjacent = len(pair) == 2 and entries.index(pair[1]) == entries.index(pair[0]) + 1
        choices = ["x" * 70 + str(next(self._numbers)), *(["same", "same", ""] if is_adjacent else [])]
        new = self.random.choice(choices)
        for item in pair:
            item["call_id"] = new

    def no_name(self, entries):
        self._pick(entries, "function_call")["name"] = ""

    def empty_turns(self, entries):
        empty = self.random.choice(
            [build.said("assistant", ""), {"role": "assistant", "content": " "}, build.said("user", "")]
        )
        self.anywhere(entries, *(copy.deepcopy(empty) for _ in range(self.random.randint(1, 3))))

    def lone_reasoning(self, entries):
        lone = self.random.choice([build.encrypted(next(self._numbers)), build.plain_reasoning(self.words("K"))])
        places = [place for place, item in enumerate(entries) if item.get("role") == "user"]
        entries.insert(self.random.choice([*places, len(entries)]), lone)

    def lose_ciphertext(self, entries):
        self._pick(entries, "reasoning").pop("encrypted_content", None)

    def odd_item_id(self, entries):
        if (item := self._pick(entries, "message", "function_call")).get("id"):
            item["id"] = self.random.choice(["item_1", "msg_twice" if "role" in item else "fc_twice"])

    def wrong_part(self, entries):
        for part in self._pick(entries, "message").get("content", [])[:1]:
            part["type"] = self.random.choice(["text", "input_text", "output_text"])

    def blank_part(self, entries):
        self._pick(entries, "message").get("content", []).append({"type": "input_text", "text": ""})

    def bare_assistant(self, entries):
        self.anywhere(entries, {"role": "assistant", "content": self.words("A")})

    def interject(self, entries):
        self.anywhere(
            entries, build.said(*self.random.choice([("developer", self.words("S")), ("user", self.words("U"))]))
        )

    def named_output(self, entries):
        self.anywhere(entries, {"type": "function_call_output", "name": "automation", "output": self.words("P")})

    def unknown_item(self, entries):
        self.anywhere(entries, {"type": "novel", "data": self.words("P")})

    def half_a_character(self, entries):
        for part in self._pick(entries, "message").get("content", [])[:1]:
            part["text"] += "\ud83d" * bool(part["text"])

    def cut_the_end(self, entries):
        del entries[max(1, len(entries) - self.random.randint(1, 3)) :]

    DAMAGE = (
        *(cut_arguments, misencode, lose_output, stray_output, repeat_output, move_output, odd_output, odd_ids),
        *(odd_ids, no_name, empty_turns, lone_reasoning, lose_ciphertext, odd_item_id, wrong_part, blank_part),
        *(bare_assistant, interject, named_output, unknown_item, half_a_character, cut_the_end),
    )


class MessagesWriter(_Writer):
    key = "messages"

    def request(self, entries):
        return build.messages(*entries, seed=10**25, **({"system": self.words("S")} if self.chance(0.6) else {}))

    def opening(self):
        return []

    def asking(self):
        if self.chance(0.4):
            asked = [{"role": "user", "content": self.words("U")}]
        else:
            asked = [build.turn("user", self.words("U"), *[build.image_block()] * self.chance(0.15))]
        return asked + [{"role": "system", "content": self.words("S")}] * self.chance(0.15)

    def reply(self, calls, signature=None):
        blocks = [build.thinking(self.words("K"), signature or "sig")] if signature or self.chance(0.5) else []
        if self.chance(0.1):
            call_id = f"srvtoolu_{next(self._numbers)}"
            blocks += [build.server_call(call_id), build.server_result(call_id)]
        blocks += [self.words("A")] * (not calls or self.chance(0.3))
        numbers = [next(self._numbers) for _ in range(calls)]
        return [
            build.turn("assistant", *blocks, *(build.tool_use(f"toolu_{n:04}", self.arguments(n)) for n in numbers))
        ]

    def outputs(self, reply):
        def one(call):
            text = f"<R{self.number_of(call)}>"
            parts = [{"type": "text", "text": text}, *[build.image_block()] * self.chance(0.3)]
            return build.tool_result(call["id"], parts if self.chance(0.2) else text)

        results = [one(block) for block in reply[0]["content"] if block["type"] == "tool_use"]
        if self.chance(0.15):
            return [build.turn("user", each) for each in results]
        return [build.turn("user", *results, *[self.words("U")] * self.chance(0.2))] if results else []

    def _pick(self, entries, *kinds):
        """A list of blocks and one in it."""
        lists = [message["content"] for message in entries if isinstance(message["content"], list)]
        return self.random.choice([(each, b) for each in lists for b in each if b["type"] in kinds] or [([{}], {})])

    def _pair(self, entries):
        call = self._pick(entries, "tool_use")[1]
        number = self.number_of(call)
        blocks = [block for message in entries for block in build.blocks_of(message)]
        return [call, *(block for block in blocks if f"<R{number}>" in json.dumps(block))] if number else []

    def cut_arguments(self, entries):
        for call in self._pair(entries)[:1]:
            self.cut.add(self.number_of(call))
            call["input"] = '{"path": "<C' + self.number_of(call) + '>", "si'

    def misencode(self, entries):
        call = self._pick(entries, "tool_use")[1]
        if isinstance(call.get("input"), dict):
            call["input"] = self.random.choice([json.dumps(call["input"]), [call["input"]]])

    def lose_result(self, entries):
        blocks, block = self._pick(entries, "tool_result")
        blocks.remove(block)

    def stray_result(self, entries):
        self.unasked.add(number := str(next(self._numbers)))
        self.anywhere(entries, build.turn("user", build.tool_result(f"lost{number}", f"<R{number}>")))

    def repeat_result(self, entries):
        blocks, block = self._pick(entries, "tool_result")
        blocks.append(copy.deepcopy(block))

    def move_result(self, entries):
        blocks, block = self._pick(entries, "tool_result")
        if block.get("tool_use_id", "").startswith("toolu_"):
            blocks.remove(block)
            self.anywhere(entries, build.turn(self.random.choice(["user", "user", "assistant"]), block))

    def text_first(self, entries):
        self._pick(entries, "tool_result")[0].insert(0, {"type": "text", "text": self.words("U")})

    def odd_result(self, entries):
        block = self._pick(entries, "tool_result")[1]
        block.update(self.random.choice([{"content": {"data": block.get("content")}}, {"is_error": True}]))

    def empty_error(self, entries):
        self._pick(entries, "tool_result")[1].update(content="", is_error=True)

    def odd_ids(self, entries):
        pair = self._pair(entries)
        holders = [place for place, m in enumerate(entries) for b in build.blocks_of(m) if any(b is p for p in pair)]
        is_adjacent = len(pair) == 2 and holders[1] == holders[0] + 1 and pair[0] in entries[holders[0]]["content"]
        is_alone = is_adjacent and json.dumps(entries[holders[0]]).count('"tool_use"') == 1
        new = self.random.choice([f"read:{next(self._numbers)}", *(["same", "same", ""] if is_alone else [])])
        for block in pair:
            block["id" if block["type"] == "tool_use" else "tool_use_id"] = new

    def empty_turns(self, entries):
        role, content = self.random.choice(["assistant", "assistant", "user"]), self.random.choice(["", [], " "])
        self.anywhere(
            entries, *({"role": role, "content": copy.copy(content)} for _ in range(self.random.randint(1, 3)))
        )

    def blank_block(self, entries):
        marker = {"cache_control": {"type": "ephemeral"}} if self.chance(0.3) else {}
        self._pick(entries, "text", "tool_use", "tool_result")[0].append({"type": "text", "text": "", **marker})

    def lone_thinking(self, entries):
        self.anywhere(
            entries, build.turn("assistant", build.thinking(self.words("K"), self.random.choice(["sig", ""])))
        )

    def lose_signature(self, entries):
        self._pick(entries, "thinking")[1]["signature"] = ""

    def half_a_server_pair(self, entries):
        half = self.random.choice([build.server_call, build.server_result])(f"srvtoolu_{next(self._numbers)}")
        self.anywhere(entries, build.turn("assistant", self.words("A"), half))

    def interject(self, entries):
        role, kind = self.random.choice([("system", "S"), ("user", "U"), ("assistant", "A")])
        self.anywhere(entries, {"role": role, "content": self.words(kind) + " "})

    def setting(self, entries):
        self.anywhere(entries, {"role": "system", "content": [], "output_config": {"effort": "low"}})

    def markers(self, entries):
        for _ in range(6):
            marker = {"type": "ephemeral", **({"ttl": "1h"} if self.chance(0.3) else {})}
            self._pick(entries, "text", "tool_use", "tool_result")[1]["cache_control"] = marker

    def wrong_media_type(self, entries):
        self._pick(entries, "image")[1].get("source", {})["media_type"] = "image/jpeg"

    def gone_tool(self, entries):
        block = self._pick(entries, "tool_result")[1]
        if isinstance(block.get("content"), list):
            block["content"].append({"type": "tool_reference", "tool_name": "gone"})

    def unknown_block(self, entries):
        self._pick(entries, "text")[0].append({"type": "novel", "data": self.words("P")})

    def half_a_character(self, entries):
        block = self._pick(entries, "text")[1]
        block["text"] = block.get("text") and block["text"] + "\ud83d"

    def cut_the_end(self, entries):
        del entries[max(1, len(entries) - self.random.randint(1, 2)) :]

    DAMAGE = (
        *(cut_arguments, misencode, lose_result, stray_result, repeat_result, move_result, text_first, odd_result),
        *(empty_error, odd_ids, odd_ids, empty_turns, blank_block, lone_thinking, lose_signature, half_a_server_pair),
        *(interject, interject, setting, markers, wrong_media_type, gone_tool, unknown_block, half_a_character),
        cut_the_end,
    )


WRITERS = {"responses": ResponsesWriter, "messages": MessagesWriter}
