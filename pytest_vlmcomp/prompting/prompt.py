"""What a generative model is shown and asked, and what it says."""

from dataclasses import dataclass

from pytest_vlmcomp.examples.picture import Picture

Part = str | Picture


@dataclass(frozen=True, slots=True)
class Demonstration:
    image: Picture
    caption: str
    negative_caption: str


@dataclass(frozen=True, slots=True)
class Shot:
    """A demonstration, and the order in which a prompt shows its captions."""

    demonstration: Demonstration
    true_first: bool


@dataclass(frozen=True, slots=True)
class Prompt:
    """Text and pictures in reading order: one user turn of the model's chat template."""

    prefix: tuple[Part, ...]
    """The demonstrations, which many prompts share."""
    query: tuple[Part, ...]
    raw: bool = False
    """The text carries its own role markers, so no chat template is applied."""
    system: str | None = None
    """A system message, to go before the turn."""

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.prefix + self.query

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return tuple(part for part in self.parts if isinstance(part, Picture))

    @property
    def text(self) -> str:
        """The prompt with `<image>` in place of each picture."""
        return "".join(part if isinstance(part, str) else "<image>" for part in self.parts)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    finished: bool = True
    """False when the token budget cut it off."""
