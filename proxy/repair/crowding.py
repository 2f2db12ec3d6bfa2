"""Counting JSON values without parsing them. Each costs far more memory than the few bytes that spell it."""

MAX_VALUES = 1_000_000
_PIECE = 1024 * 1024
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'",[{')


def has_more_values(text: str | bytes, limit: int = MAX_VALUES) -> bool:
    """Counts commas and opening brackets outside strings."""
    if len(text) <= limit:
        return False
    count, in_string, carried = 0, False, b""
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE]
        data = carried + (piece if isinstance(piece, bytes) else piece.encode("ascii", "replace"))
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        carried = b"\\" if data.endswith(b"\\") else b""
        spans = data.translate(None, _NOT_STRUCTURE).split(b'"')
        count += sum(map(len, spans[in_string::2]))
        in_string ^= len(spans) % 2 == 0
        if count > limit:
            return True
    return False
