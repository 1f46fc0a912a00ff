"""One line of progress on stderr: rewritten in place on a terminal, and a plain log elsewhere."""

from __future__ import annotations

import os

import click

from ..errors import printable, say
from .layout import WIDTH


class Progress:
    def __call__(self, text: str) -> None:
        if os.isatty(2):
            click.echo(f"\r\x1b[K{printable(f'cpuenv: {text}')[:WIDTH]}", nl=False, err=True)
        else:
            say(text)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if os.isatty(2):
            click.echo("\r\x1b[K", nl=False, err=True)
