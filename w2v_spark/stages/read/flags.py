"""The flags that a reader's messages name. One reader serves several kinds of file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SourceFlags:
    """`setting` starts the flags for format, separator and encoding, and `option` the others."""

    path: str = "--input"
    table: str = "--table"
    setting: str = "--"
    option: str = "--reader-options."

    @property
    def format(self) -> str:
        return f"{self.setting}format"

    @property
    def separator(self) -> str:
        return f"{self.setting}separator"

    @property
    def encoding(self) -> str:
        return f"{self.setting}encoding"


INPUT = SourceFlags()
