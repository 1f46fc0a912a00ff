"""cpuenv capture"""

import click

from ..errors import say


@click.command(short_help="Save this machine as an archive, for --sysroot and bug reports.")
@click.argument("file", type=click.Path(readable=False))
def capture(file: str) -> None:
    """Save the files that describe this machine's CPUs and limits to FILE.

    The archive holds no host name, serial number or cgroup name.

    \b
    Examples:
      cpuenv capture machine.tar.gz
      cpuenv show --sysroot machine.tar.gz --trainers 4
    """
    from ..topology.capture import write_capture
    from ..topology.root import LiveRoot

    write_capture(LiveRoot(), file)
    say(f"wrote {file}; `cpuenv show --sysroot` replays it")
