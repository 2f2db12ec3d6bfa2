"""Whether the words before a call announce it, or only show it. In doubt they only show it, and it stays text."""

import re

_REACH = 600  # characters
_CONTROL_TOKEN = re.compile(r"</[\w:]*think[\w:]*>|\[/THINK\]|<\|[\w:]+\|>|<channel\|>")
_SENTENCE_END = re.compile(r"(?<!\be\.g\.)(?<!\bi\.e\.)(?<=[.!?])\s+|(?<=[。！？])|\n")  # noqa: RUF001
_LIST_MARK = r"[ \t]*(?:[-*+•]|\d+[.)])"
# The call is in a list's item, or it continues a quotation.
_INSIDE_A_BLOCK = re.compile(
    rf"^(?:{_LIST_MARK}(?:[ \t][^\n]*)?|{_LIST_MARK}[ \t][^\n]*\n\s*[ \t]|[ \t]*>[^\n]*\n[ \t]*)\Z", re.MULTILINE
)
_SHOWS = re.compile(
    r"\be\.g\.|\bi\.e\.|\bexample|\binstance\b|\bsample\b|\bsuch as\b|\blike (?:this|so)\b|\blooks? like\b"
    r"|\b(?:tags|markup|syntax|fixture|illustrat\w+|hypothetical\w*|verbatim)\b"
    r"|\b(?:this|the|that|following|call) format\b|\bshow(?:ing)? you\b|\bfor reference\b"
    r"|\b(?:would|could|might)\b(?! like)|\b(?:I|we)['’]d\b(?! like)|\b(?:you can|yourself|approv\w+|permission)\b"  # noqa: RUF001
    r"|\b(?:if|once|when|after|unless|until) you\b|\byour (?:go|ok|confirm)\w*|\b(?:shall|should|may) I\b"
    r"|\b(?:will|must|shall|should) not\b|\b(?:won|mustn|shouldn)['’]t\b|\brefus|\bforb[ia]d"  # noqa: RUF001
    r"|(?:not|n['’]t|never|avoid|without|instead of) (?:\w+ ){0,3}"  # noqa: RUF001
    r"(?:run|execut|call|emit|do|send|us|mak)(?:e|ing|ning)?\b"
    r"|例如|示例|比如|不会|不要|不能|如果",
    re.IGNORECASE,
)
_ANNOUNCES = re.compile(
    r"\b(?:let me|let['’]s|let us|(?:I|we)(?:['’]ll| will| need| must| should| have to)|going to|I['’]m \w+ing)\b"  # noqa: RUF001
    r"|^\W*(?:now|next|first|then|finally|time to|\w+ing)\b|让我|我来|我将|我需要|我先|现在|接下来",
    re.IGNORECASE,
)


def announces(before: str) -> bool:
    """Return whether a call behind this text is meant. The nearest sentence that says either way decides."""
    before = _CONTROL_TOKEN.split(before[-_REACH:])[-1]
    if _INSIDE_A_BLOCK.search(before):
        return False
    sentences = [each.strip() for each in _SENTENCE_END.split(before) if each.strip()]
    if not sentences:
        return True
    is_joined = bool(re.search(r"[\w?]\Z", before))  # Several models write their mark straight behind a word.
    if sentences[-1].endswith(("?", "？")) and not is_joined:  # noqa: RUF001
        return False
    is_finished = is_joined or sentences[-1].endswith((".", "!", "…", "。", "！"))  # noqa: RUF001
    # An unfinished sentence, such as one that ends in a colon, presents the call. So it has to announce it itself.
    for sentence in reversed(sentences if is_finished else sentences[-1:]):
        if _SHOWS.search(sentence):
            return False
        if _ANNOUNCES.search(sentence):
            return True
    return is_finished
