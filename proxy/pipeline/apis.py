"""The APIs that agents speak."""

from .api import Api
from .chat import ChatApi
from .messages import MessagesApi
from .responses import ResponsesApi

_ALL: tuple[Api, ...] = (ChatApi(), ResponsesApi(), MessagesApi())
APIS = {api.dialect.name: api for api in _ALL}


def api_at(path: bytes) -> Api | None:
    return next((api for api in _ALL if api.serves(path)), None)
