"""Adding up what changing prefixes cost, by comparing each prompt with the recent one that is most like it."""

from collections import Counter, deque
from itertools import islice

from msgspec import Struct, field

from kvdoctor.model import Origin, limits
from kvdoctor.model.traffic import Cause, Place, PrefixChange
from kvdoctor.traffic.differences import SMALLEST_GAIN, Difference, continues_conversation, differences
from kvdoctor.traffic.prompts import Prompt

RECENT_BYTES = 48 * limits.MIB
"""Of prompts that are held for comparing."""
_RECENT_PROMPTS = 20_000
_CANDIDATES = 3
_SHORTEST_SENTENCE = 24
_MOST_SENTENCES = 64
_OPENING_PARTS = 4
_PROMPTS_SAMPLED = 12
_COMMON = 0.75


class _Example(Struct):
    place: Place
    origin: Origin
    compared_with: Origin
    position: int
    tokens: int = 0


class _Tally(Struct):
    requests: int = 0
    tokens: int = 0
    also: Counter[Cause] = field(default_factory=Counter)
    examples: dict[str, _Example] = {}
    """The first in each kind of part."""


class ChangeFinder:
    def __init__(self) -> None:
        self._recent: deque[Prompt] = deque()
        self._bytes = 0
        self._latest_with: dict[int, Prompt] = {}
        """By the hash of a sentence."""
        self._tallies: dict[Cause, _Tally] = {}
        self._salts: dict[int, tuple[int, int, Origin] | None] = {}
        """By the hash of a salt: what it cost, until it is used again."""
        self._salted_requests = 0

    def add_prompt(self, prompt: Prompt, tokens: int, hit: int, reusable: int) -> int:
        """Returns the tokens beyond `hit` that would have hit too, had the prefix not changed."""
        bytes_per_token = len(prompt.data) / tokens
        hit_bytes = round(hit * bytes_per_token)
        sentences = _sentences(prompt)
        lost = 0
        if self._recent and len(prompt.data) - hit_bytes >= SMALLEST_GAIN:
            other, found = self._best_comparison(prompt, sentences, hit_bytes)
            counted = set()
            for difference in found:
                cost = min(round(difference.gain(hit_bytes) / bytes_per_token), reusable - hit - lost)
                if cost * bytes_per_token >= SMALLEST_GAIN / 2:
                    self._count(difference, cost, prompt, other, difference.causes[0] not in counted)
                    counted.add(difference.causes[0])
                    lost += cost
        self._remember(prompt, sentences)
        return lost

    def add_salt(self, salt: str, isolated: int, changed: int, origin: Origin) -> None:
        """`changed` are tokens that the salt would still keep from hitting if the prefix did not change."""
        self._salted_requests += 1
        self._salts[hash(salt)] = None if hash(salt) in self._salts else (isolated, isolated + changed, origin)

    def changes(self, hit_tokens: int, prompt_tokens: int) -> list[PrefixChange]:
        found = []
        used_once = [each for each in self._salts.values() if each]
        costly = [origin for _, lost, origin in used_once if lost]
        # Among tenants' salts, too, a few are seen only once.
        if costly and 3 * len(used_once) >= self._salted_requests:
            tokens = sum(lost for _, lost, _ in used_once)
            hit_tokens += sum(isolated for isolated, _, _ in used_once)
            found.append(
                PrefixChange(
                    cause=Cause.SALT,
                    requests=len(used_once),
                    tokens=tokens,
                    hit_rate_once_fixed=hit_tokens / prompt_tokens,
                    place=None,
                    example=costly[0],
                )
            )
        examples = {
            cause: max(tally.examples.values(), key=lambda each: each.tokens) for cause, tally in self._tallies.items()
        }
        for cause, example in sorted(examples.items(), key=lambda pair: pair[1].position):
            tally = self._tallies[cause]
            hit_tokens += tally.tokens
            found.append(
                PrefixChange(
                    cause=cause,
                    requests=tally.requests,
                    tokens=tally.tokens,
                    hit_rate_once_fixed=hit_tokens / prompt_tokens,
                    place=example.place,
                    example=example.origin,
                    compared_with=example.compared_with,
                    also=[other for other in Cause if 2 * tally.also[other] > tally.requests],
                )
            )
        return found

    def _best_comparison(self, prompt: Prompt, sentences: list[int], hit: int) -> tuple[Prompt, list[Difference]]:
        holders = [other for other in map(self._latest_with.get, sentences) if other]
        for other in islice(dict.fromkeys(reversed(holders)), _CANDIDATES):
            if continues_conversation(prompt, other):
                return other, differences(prompt, other, True, self._is_common)
        likely = [*holders[-1:], *(other for other, _ in Counter(holders).most_common(_CANDIDATES - 1))]
        compared = (
            (other, differences(prompt, other, False, self._is_common))
            for other in dict.fromkeys(likely or [self._recent[-1]])
        )
        return max(compared, key=lambda pair: sum(difference.gain(hit) for difference in pair[1]))

    def _is_common(self, text: bytes) -> bool:
        sample = list(islice(reversed(self._recent), _PROMPTS_SAMPLED))
        return len(sample) > 2 and sum(text in each.data for each in sample) >= _COMMON * len(sample)

    def _count(self, difference: Difference, tokens: int, prompt: Prompt, other: Prompt, is_first: bool) -> None:
        tally = self._tallies.setdefault(difference.causes[0], _Tally())
        tally.requests += is_first
        tally.tokens += tokens
        tally.also.update(difference.causes[1:])
        role = prompt.roles[prompt.part_at(difference.position)]
        if role not in tally.examples:
            ours, theirs = (Origin(each.source, each.line) for each in (prompt, other))
            tally.examples[role] = _Example(prompt.place(difference.position), ours, theirs, difference.position)
        tally.examples[role].tokens += tokens

    def _remember(self, prompt: Prompt, sentences: list[int]) -> None:
        self._latest_with.update(dict.fromkeys(sentences, prompt))
        self._recent.append(prompt)
        self._bytes += len(prompt.data)
        while len(self._recent) > 1 and (self._bytes > RECENT_BYTES or len(self._recent) > _RECENT_PROMPTS):
            oldest = self._recent.popleft()
            self._bytes -= len(oldest.data)
            for sentence in _sentences(oldest):
                if self._latest_with.get(sentence) is oldest:
                    del self._latest_with[sentence]


def _sentences(prompt: Prompt) -> list[int]:
    """Hashes of pieces that are cut by their content, so that they are the same wherever they stand.

    The whole messages come last: the latest prompt to have the last known one is usually the previous turn.
    """
    found, parts = [], [prompt.part(number) for number in range(len(prompt.roles))]
    for part in parts[:_OPENING_PARTS]:
        pieces = [each for each in part.replace(b". ", b"\n").split(b"\n") if len(each) >= _SHORTEST_SENTENCE]
        if len(pieces) > _MOST_SENTENCES:
            pieces = pieces[: _MOST_SENTENCES // 2] + pieces[-_MOST_SENTENCES // 2 :]
        found += [*map(hash, pieces), hash(part[-SMALLEST_GAIN // 2 :])]
    return [*found, *map(hash, parts)]
