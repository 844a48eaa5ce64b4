"""Finding the words in Chinese text."""


def space_words(text: str, user_words: tuple[str, ...]) -> str:
    raise NotImplementedError
