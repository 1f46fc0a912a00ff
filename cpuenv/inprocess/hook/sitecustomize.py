"""Python runs this at start-up in every process of a cpuenv job. CPUENV_HOOK=off turns it off.

Any Python may read this file, even 2.7, with or without cpuenv installed. So it loads the cpuenv
that it came with under a private name, and never lets an error through.
"""

import os
import sys

FOLDER = os.path.dirname(__file__)


def place_this_process():
    # type: () -> None
    package = os.path.dirname(os.path.dirname(FOLDER))
    for part in "", ".inprocess", ".job", ".libraries", ".policy":  # their __init__ costs time
        module = sys.modules["_cpuenv" + part] = type(sys)("_cpuenv" + part)
        module.__path__ = [package + part.replace(".", os.sep)]
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    for part in "policy.handoff", "policy.kmp", "libraries.catalog", "inprocess.startup":
        # So does a search for each of these.
        name, path = "_cpuenv." + part, os.path.join(package, *part.split(".")) + ".py"
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = path
        module.__package__ = name.rpartition(".")[0]
        loader(name, path).exec_module(module)
    module.start()


def run_the_hidden_sitecustomize():
    # type: () -> None
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


# cpuenv.pth runs this file too, as _cpuenv_hook, and before PYTHONPATH's copy.
if __name__ in ("sitecustomize", "_cpuenv_hook"):
    try:
        if sys.version_info[:2] >= (3, 8) and "_cpuenv" not in sys.modules:
            place_this_process()
    except Exception as error:
        if sys.stderr:
            sys.stderr.write("cpuenv: warning: cannot place this process: " + str(error) + "\n")
if __name__ == "sitecustomize":
    run_the_hidden_sitecustomize()
