"""English text that needs no download: the help pages that come with Python."""

from pydoc_data.topics import topics

WORDS = " ".join(topics.values()).split()


def sentences(count: int) -> list[str]:
    return [" ".join(WORDS[20 * n : 20 * n + 8 + n % 20]) for n in range(count)]
