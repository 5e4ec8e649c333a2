"""The `bertre` command. Each subcommand imports torch only when it runs, so that the others start quickly."""

from argparse import ArgumentParser

from bertre import __version__
from bertre.cli import compare, convert, distill, ensemble, evaluate, export, inspect, predict, serve, train
from bertre.console import command_line_messages
from bertre.utils.options import register_flags


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="bertre", description="Train, compare, share and run relation extractors.")
    parser.add_argument("--version", action="version", version=f"bertre {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in (inspect, convert, train, distill, compare, evaluate, predict, serve, ensemble, export):
        module.add_command(subparsers)
    for command_parser in subparsers.choices.values():
        register_flags(action.dest for action in command_parser._actions if action.option_strings)
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = build_parser()
    arguments, extra_argv = parser.parse_known_args(argv)
    if "extra_argv" in arguments:  # The command passes these on to `TrainingArguments`.
        arguments.extra_argv = extra_argv
    elif extra_argv:
        parser.error(f"unrecognized arguments: {' '.join(extra_argv)}")
    with command_line_messages():
        arguments.run(arguments)
