"""Install cpuenv.pth, by which the start-up hook runs even if a job overwrites PYTHONPATH."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# Outside a cpuenv job or export this is never compiled. It finds the package without importing it.
START = """\
for finder in sys.meta_path:
    spec = hasattr(finder, "find_spec") and finder.find_spec("cpuenv", None)
    if spec and spec.origin:
        path = os.path.join(os.path.dirname(spec.origin), "runtime", "hook", "sitecustomize.py")
        if os.path.exists(path):
            code = type(spec.loader)("_cpuenv_hook", path).get_code("_cpuenv_hook")
            exec(code, {"__name__": "_cpuenv_hook", "__file__": path})
        break
"""
IS_OURS = " or ".join(
    f'"_CPUENV_{name}" in os.environ' for name in ("PLAN", "REPORTS", "RATE_FILE")
)
# A virtual environment runs this line twice.
LINE = f'import os, sys; ({IS_OURS}) and "_cpuenv" not in sys.modules and exec({START!r})\n'


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel is made of what lies in install_lib, and ignores build_lib.
        install = self.get_finalized_command("install")
        folder = Path(install.install_lib if self.editable_mode else self.build_lib)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "cpuenv.pth").write_text(LINE)


setup(cmdclass={"build_py": BuildWithHook})
