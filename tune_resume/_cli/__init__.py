"""The `tune-resume` command.

Each subcommand is a module of the same name. It reads the experiment, builds a report from `reports`, and
prints that report as JSON or through `screen`. Only `resume` and `export` import Ray, which takes seconds.
"""

import importlib

import click

from tune_resume._common.garbage import collected_rarely

_COMMANDS = (
    "clean",
    "diff",
    "doctor",
    "export",
    "files",
    "fork",
    "plot",
    "requirements",
    "resume",
    "run",
    "status",
)


class _Commands(click.Group):
    """A group that imports only the command that runs, since imports take most of the time of `status`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name, click needs all the commands to suggest one.
        names = [cmd_name] if cmd_name in _COMMANDS else _COMMANDS
        with collected_rarely():
            for name in names:
                self.add_command(getattr(importlib.import_module(f"{__name__}.{name}"), name))
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tune-resume")
def main() -> None:
    """Run, inspect, resume and fork Ray Tune and RLlib experiments.

    PATH is an experiment's folder or URI. Exit codes: 0 for fine, 1 for a problem found or failed trials,
    2 for wrong usage.
    """
