"""The APIs that agents speak, a folder for each. No code outside its folder asks which API a request is in."""

from proxy.rules import SHARED, in_rule_order
from proxy.rules.rule import Rule

from .api import Api
from .chat import Chat
from .messages import Messages
from .responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
APIS: dict[str, Api] = {each.name: each for each in (CHAT, RESPONSES, MESSAGES)}
RULES: dict[str, Rule] = {
    each.name: SHARED.get(each.name, each)
    for each in in_rule_order(r for api in APIS.values() for r in api.rules.values())
}


def api_at(path: bytes) -> Api | None:
    return next((api for api in APIS.values() if api.serves(path)), None)
