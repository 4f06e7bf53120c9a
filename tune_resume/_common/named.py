"""Describes the named actors and placement groups that trials can look up, and no record can hold."""

from collections.abc import Iterable
from typing import Literal, TypedDict

from tune_resume._common.wording import option


class Named(TypedDict):
    """A named actor or placement group, as an attempt lists it."""

    kind: Literal["actor", "placement group"]
    name: str
    namespace: str  # "" for the job's own


def how_to_make() -> str:
    """Return the advice for a resume that lacks a named actor or placement group."""
    return (
        "Create each in the script that resumes, before fit(), and keep its handle. For a resume from the "
        "path alone, create it in a function that returns its handle, and give that to "
        "ResumeRegistry.add_setup(). The function runs in every process, so use get_if_exists=True. "
        "The new one starts without the old one's state. "
        f"If the trials do not need one, name it with {option('allow_missing')}."
    )


def described(things: Iterable[Named]) -> str:
    """Return a phrase such as "the actor 'counter' and the placement group 'pool'"."""
    phrases = []
    for thing in things:
        phrase = f"the {thing['kind']} {thing['name']!r}"
        if thing["namespace"]:
            phrase += f" in the namespace {thing['namespace']!r}"
        phrases.append(phrase)
    return " and ".join(phrases)
