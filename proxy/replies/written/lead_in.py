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
# A sentence with one of these presents the call as an example, or as something that is not to be run yet.
_SHOWS = re.compile(
    r"\be\.g\.|\bi\.e\.|\bexample|\binstance\b|\bsample\b|\bsuch as\b|\blike (?:this|so)\b|\blooks? like\b"
    r"|\b(?:tags|markup|syntax|fixture|illustrat\w+|hypothetical\w*|verbatim)\b"
    r"|\b(?:this|the|that|following|call) format\b|\bshow(?:ing)? you\b|\bfor reference\b"
    r"|\b(?:would|could|might|I'd|we'd)\b(?! like)|\b(?:you can|yourself|approv\w+|permission|confirmation)\b"
    r"|\b(?:if|once|when|after|unless|until) you\b|\byour (?:go|ok)\b|\b(?:shall|should|may) I\b|\bplease\b"
    r"|\b(?:will|must|shall|should) not\b|\b(?:won|mustn|shouldn)'t\b|\brefus|\bforb[ia]d"
    r"|(?:not|n't|never|avoid|without|instead of) (?:\w+ ){0,3}(?:run|execut|call|emit|do|send|us|mak)(?:e|ing|ning)?\b"
    r"|例如|示例|比如|不会|不要|不能|如果",
    re.IGNORECASE,
)
# The model says that it acts now. To say, to ask or to wait is not to act.
_ANNOUNCES = re.compile(
    r"\b(?:let me|let's|let us|(?:I|we)(?:'ll| will| need to| must| should| have to)|going to|time to) "
    r"(?!(?:\w+ )?(?:know|explain|describe|show|say|tell|ask|wait|leave|stop|skip|hold|refrain|warn|quote)\b)"
    r"|^\W*(?:now,? |next,? |I'm (?:now )?)?(?!\w+thing)\w+ing (?:the|an?|all|for|your)\b"
    r"|让我|我来|我将|我需要|我先|接下来",
    re.IGNORECASE,
)
# Any other sentence is neutral, unless it has one of these.
_DOUBTS = re.compile(
    r"n't\b|\b(?:not|never|cannot|unable|against|ignor\w+|risk\w*|danger\w*|unsafe|destructive|warning"
    r"|here|below|following|earlier|previous\w*|contains?|says?|said|wrote|th(?:is|at|e) call|know|ask|wait|leave"
    r"|nicht|kein\w*|pas|non|n[aã]o|не|нет)\b|[无不没]|ません|ない",
    re.IGNORECASE,
)


def announces(before: str) -> bool:
    """Return whether a call behind this text is meant. The nearest sentence that says either way decides."""
    before = _CONTROL_TOKEN.split(before[-_REACH:])[-1].replace("\u2019", "'")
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
        if _DOUBTS.search(sentence):
            return False
    return is_finished
