"""The APIs that agents speak."""

from .api import Api
from .chat import ChatApi
from .messages import MessagesApi
from .responses import ResponsesApi

APIS: dict[str, Api] = {"chat": ChatApi(), "responses": ResponsesApi(), "messages": MessagesApi()}


def api_at(path: bytes) -> Api | None:
    return next((api for api in APIS.values() if api.serves(path)), None)
