"""Images, files, and other parts or items that are not text."""

import re
from collections.abc import Sequence
from os.path import splitext
from typing import Any

from proxy.codec import Json
from proxy.history.builders import assistant, user
from proxy.history.content import dig, text_of, text_part, type_of, with_parts_edited
from proxy.history.history import History
from proxy.history.item import Item
from proxy.history.media import note_for, with_real_type
from proxy.history.pieces import Namer

from .rule import Chosen, Cure, Guess, Options, Removal, option, rule, to_remove

_IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}

_PNG_AS_JPEG = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,iVBORw0KGgoA"}}

_FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}}
_NOT_PLAIN = re.compile(r"[^a-zA-Z0-9()\[\]-]")
_SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "q"}}


class UnsupportedMediaOptions(Chosen):
    note: str = option(
        "[Removed, because the model could not take it: {what}]",
        "Stands in the part's place. `{what}` is its kind, and its name or type.",
    )
    seen: Sequence[str] = option(
        (), "The names of new attachments whose refusal the user has seen. They are removed too."
    )


@rule(
    "The history holds an image, a file, audio or another part that the model cannot take.",
    "attachment(s) were replaced by a note",
    [user([text_part("What is this?"), _IMAGE]), assistant("A chart."), user("Thanks")],
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
    removal=Removal(r"image|vision|modal|media|\bfile|audio|video|pdf|too large", weight=7, is_content=True),
    cures=[
        Cure("llama-server", "«image input is not supported» - hint: if this is unexpected, you may need to provide the mmproj"),
        Cure("llama-server", "«audio input is not supported» - hint: if this is unexpected, you may need to provide the mmproj"),
        Cure("llama-server", "«unsupported content[].type»", also={"thinking-part": True, "unread-refusal": True, "foreign-call": True}, vague=True),
        Cure("DeepSeek", "messages[N]: «unknown variant `image_url`», expected `text`"),
        Cure("Ollama", "this model is «missing data required for image input»"),
        Cure("OpenRouter", "«No endpoints found that support image input»"),
        Cure("Claude", "At least one of the «image dimensions exceed max allowed size» for many-image requests: 2000 pixels"),
        Cure("Claude", "«image exceeds N MB maximum»"),
        Cure("Claude", "«Could not process image»", also={"media-type": True}),
        Cure("Claude", "«too many images and documents»"),
        Cure("DeepSeek", "«You have uploaded an unsupported image». Please make sure your image is valid", also={"image-in-result": True, "media-type": True}),
        Cure("Copilot", "413 «Request Entity Too Large»"),
        Cure("DeepSeek", "messages[N]: «unknown variant `input_audio`», expected `text`"),
        Cure("OpenAI", "This model «does not support image_url content»."),
        Cure("OpenAI", "«Content blocks are expected to be either text or image_url» type."),
        Cure("OpenAI", "«Expected a base64-encoded data URL» with an image MIME type", also={"media-type": True}),
        Cure("OpenAI", "«Invalid base64 image_url»."),
        Cure("OpenAI", "«You uploaded an unsupported image».", also={"media-type": True}),
        Cure("OpenAI", "The «file type you uploaded is not supported»."),
        Cure("Azure", "«Invalid image (base64) data»."),
        Cure("Mistral", "Image «input is not enabled for this model»"),
        Cure("Bedrock", "Model «does not support image modality»"),
        Cure("Baseten", "This model «does not support multimodal» (image/video/audio) inputs."),
        Cure("Baseten", "«image_url is not supported»"),
        Cure("vLLM", "X «is not a multimodal model»"),
        Cure("Hugging Face", "«model features vision not support»"),
        Cure("Ollama", "«invalid image input»"),
        Cure("DeepSeek", "messages[N]: «unknown variant `video_url`», expected `text`"),
        Cure("DeepSeek", "messages[N]: «unknown variant `file`», expected `text`"),
        Cure("llama-server", "«Failed to load image or audio file»"),
        Cure("Mistral", "«Failed to load audio file». Verify that the given file is valid mp3 or wav."),
        Cure("Xiaomi", "«Multimodal data is corrupted» or cannot be processed."),
        Cure("Xiaomi", "«invalid audio format», only mp3/flac/m4a/wav/ogg are supported"),
        Cure("Xiaomi", "«invalid video format», only mp4/wmv/mov/avi are supported"),
        Cure("watsonx", "«Url must be a base64 encoded image»"),
        Cure("watsonx", "Model 'X' does not support function «'function_image_chat'»"),
        Cure("Ollama", "«file inputs are not currently supported»"),
        Cure("OpenAI", "Error while downloading X. («invalid_image_url»)", vague=True),
        Cure("Azure", "«The provided image url can not be accessed».", vague=True),
        Cure("Azure", "«The provided image url is not accessible».", vague=True),
        Cure("Ollama", "«invalid message format»", vague=True),
    ],
)  # fmt: skip
def unsupported_media(history: History, options: UnsupportedMediaOptions) -> None:
    """The part becomes a note that tells the model what was there. What the user has attached since the model's last
    turn stays, until they have seen it refused and have written more."""
    parts: dict[Item, set[int]] = {}
    for piece, (item,) in to_remove(history, options, options.seen):
        parts.setdefault(item, set()).add(id(piece.value))
        history.report(item)
    for item, gone in parts.items():
        _replace_parts(item, gone, options.note)


def _replace_parts(item: Item, gone: set[int], note: str) -> None:
    item.set_content(with_parts_edited(item.content, lambda part: note_for(part, note) if id(part) in gone else part))


@rule(
    "An image's declared type is not what its bytes show.",
    "image(s) were given the right type",
    [user([_PNG_AS_JPEG])],
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    cures=[
        Cure("Claude", "«Image does not match the provided media type» image/jpeg"),
        Cure("Claude", "«The image was specified using the» image/jpeg media type"),
    ],
)  # fmt: skip
def media_type(history: History, _: Options) -> None:
    """The type in a data URL is set from the first bytes, for PNG, JPEG, GIF and WebP."""
    for item in history.of_kind("speech", "result"):
        if item.edit_parts(with_real_type):
            history.report(item)


class UnsupportedItemOptions(Chosen):
    note: str = option(
        "[Removed, because the server could not take it: {what}]",
        "In Responses, the user message that stands for an item of an unknown kind. `{what}` quotes it.",
    )


@rule(
    "The history holds the record of a tool that a provider ran itself, or another item that the server cannot take.",
    "item(s) that the server cannot take were removed",
    {"input": [user(), _SEARCH, user("Thanks")]},
    stage="in place", everywhere=False, damage=True, lossy=True, on_the_wire=True,
    removal=Removal(r"\bitem|server.tool|search", weight=5, is_content=True),
)  # fmt: skip
def unsupported_item(history: History, _: UnsupportedItemOptions) -> None:
    """The record is dropped, and the answer that the model drew from it stays."""


class FileNameOptions(Options):
    plain: bool = option(
        False, "Also keep names to letters, digits, single spaces, hyphens and brackets, and to 200 characters."
    )


@rule(
    "An attached file has no name, the name of an earlier one, or characters in its name that the provider refuses.",
    "message(s) with a file were given another name for it",
    [user([_FILE, _FILE])],
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess({"plain": True})],
    cures=[
        Cure("Bedrock", "Messages can't contain «duplicate document names». Rename the document and retry your request."),
        Cure("Bedrock", "The «document file name can only contain» alphanumeric characters, whitespace characters, hyphens, parentheses, and square brackets.", {"plain": True}),
    ],
)  # fmt: skip
def file_name(history: History, options: FileNameOptions) -> None:
    """A missing name becomes `document.pdf`, and a repeated one gets a number. The file itself stays."""
    taken = history.state("file names", Namer).taken

    def renamed(holder: Json, key: str) -> Json:
        name = text_of(holder.get(key)).strip() or "document.pdf"
        if options.plain:
            name = " ".join(_NOT_PLAIN.sub(" ", name).split())[:190].strip() or "document"
        stem, ending = splitext(name)
        while taken[name.lower()]:
            taken[f"/{stem}".lower()] += 1
            name = f"{stem} ({taken[f'/{stem}'.lower()] + 1}){ending}"
        taken[name.lower()] = 1
        return holder if name == holder.get(key) else {**holder, key: name}

    def edited(part: Any) -> Any:
        kind = type_of(part)
        if kind == "file" and dig(part, "file", "file_data"):
            return part if (inner := renamed(part["file"], "filename")) is part["file"] else {**part, "file": inner}
        is_inline = kind == "input_file" and part.get("file_data")
        return renamed(part, "filename") if is_inline else renamed(part, "title") if kind == "document" else part

    for item in history.items:
        if item.edit_parts(edited):
            history.report(item)
