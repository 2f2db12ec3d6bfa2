"""Call ids: the formats that providers demand, and new ids that collide with none."""

import hashlib
import re
import string

FORMATS = {
    "max-length": re.compile(r".+", re.DOTALL),
    "word": re.compile(r"[a-zA-Z0-9_-]+"),
    "nine": re.compile(r"[a-zA-Z0-9]{9}"),
    "kimi": re.compile(r"functions\..+:[0-9]+", re.DOTALL),
}
SIGNATURE_MARK = "__thought__"  # LiteLLM carries Gemini's signature in the id, behind this

_ALPHABET = ((string.ascii_letters + string.digits).encode() * 5)[:256]  # a character for each byte


class Ids:
    """Hands out ids in history order. It never looks ahead, so later turns cannot change earlier ids."""

    def __init__(self, taken: set[str] | None = None) -> None:
        self.taken = taken or set()
        self.count = 0  # of the calls in earlier parts of the history
        self._number = 0

    def copy(self) -> "Ids":
        other = Ids(self.taken.copy())
        other.count, other._number = self.count, self._number
        return other

    def derive(self, seed: str, suffix: str = "") -> str:
        """Nine letters and digits, which every provider but Kimi K2 takes."""
        while (new_id := _digest(seed) + suffix) in self.taken:
            seed = new_id
        self.taken.add(new_id)
        return new_id

    def numbered(self, name: str | None) -> str:
        """Kimi's form, counted through the conversation."""
        self._number = max(self._number, len(self.taken))
        while (new_id := f"functions.{name or 'tool'}:{self._number}") in self.taken:
            self._number += 1
        self.taken.add(new_id)
        return new_id

    def successor(self, old_id: str, name: str | None, seed: str) -> str:
        """A new id that keeps what a provider reads out of the old one."""
        if FORMATS["kimi"].fullmatch(old_id):
            return self.numbered(name)
        _, mark, signature = old_id.partition(SIGNATURE_MARK)
        return self.derive(seed, mark + signature)


def _digest(seed: str) -> str:
    digest = hashlib.blake2b(seed.encode("utf-8", "surrogatepass"), digest_size=9).digest()
    return digest.translate(_ALPHABET).decode()
