"""What the state engine needs to know about RLlib's classes."""

from collections.abc import Iterator

from tune_resume._rllib.state import internals
from tune_resume._state.kinds import Kind, Path, Protocol, Rules, is_from


class _RLlibRules(Rules):
    def find_kind(self, cls: type) -> Kind:
        return Kind.FIXTURE if internals.is_machinery(cls) else super().find_kind(cls)

    def is_transparent(self, cls: type) -> bool:
        return is_from(cls, internals.RLLIB) or super().is_transparent(cls)

    def find_protocol(self, cls: type) -> Protocol | None:
        """RLlib's own objects have none. RLlib has called their `get_state`, and we carry what it omits."""
        return None if _is_rllibs(cls) else super().find_protocol(cls)

    def left_out(self, cls: type) -> frozenset[str]:
        return internals.machinery_of(cls)

    def is_setting(self, node: object, name: str) -> bool:
        return internals.is_config(node) or (name == "config" and _is_rllibs(type(node)))

    def neighbourhoods(self, path: Path, device: str) -> Iterator[Path]:
        """Yield where to look for a tensor's device: near it, then in its owner, then in the process.

        An env chooses its device by itself, so the search ends with the env.
        """
        yield from super().neighbourhoods(path, device)
        owner, _, part = path[0].partition("/")
        if not part.startswith("env"):
            yield (owner,)
            if device != "cpu":  # what another owner keeps on the CPU is probably meant to be there
                yield ()


def _is_rllibs(cls: type) -> bool:
    """Tell whether RLlib builds and saves a class's instances. An env is the user's, whatever its base."""
    return is_from(cls, internals.RLLIB) and not is_from(cls, "gymnasium.core")


RULES = _RLlibRules()
