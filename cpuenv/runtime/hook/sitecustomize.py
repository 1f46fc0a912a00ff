"""Python runs this at start-up in every process of a cpuenv job. CPUENV_HOOK=off turns it off.

Any Python may read this file, even 2.7, with or without cpuenv installed. So it loads the cpuenv
that it came with under a private name, and never lets an error through.
"""

import os
import sys

FOLDER = os.path.dirname(__file__)
# In the order of their imports. Loading them by path saves the time of a search.
MODULES = "hints errors policy.handoff policy.kmp policy.state"
MODULES += " libraries.patching runtime.overrides runtime.imports runtime.runtime runtime.boot"


def place_this_process():
    # type: () -> None
    package = os.path.dirname(os.path.dirname(FOLDER))
    for part in "", ".runtime", ".job", ".libraries", ".policy":  # their __init__ costs time
        module = sys.modules["_cpuenv" + part] = type(sys)("_cpuenv" + part)
        module.__path__ = [package + part.replace(".", os.sep)]
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    for part in MODULES.split():
        name, path = "_cpuenv." + part, package + os.sep + part.replace(".", os.sep) + ".py"
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = path
        module.__package__, _, short_name = name.rpartition(".")
        setattr(sys.modules[module.__package__], short_name, module)
        loader(name, path).exec_module(module)
    module.start()


def run_the_next_sitecustomize(later):
    # type: (list[str]) -> None
    if "_frozen_importlib_external" in sys.modules:
        spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(__name__, later)
        if spec and spec.loader:
            sys.modules[__name__] = sys.modules["_frozen_importlib"].module_from_spec(spec)
            spec.loader.exec_module(sys.modules[__name__])
    else:
        imp = __import__("imp")
        try:
            found = imp.find_module(__name__, later)
        except ImportError:
            return
        imp.load_module(__name__, *found)


# cpuenv.pth runs this file too, as _cpuenv_hook, and before PYTHONPATH's copy.
if __name__ in ("sitecustomize", "_cpuenv_hook"):
    try:
        # A subinterpreter shares its process with the one that has been placed.
        is_main = getattr(sys.modules.get("_thread"), "_is_main_interpreter", lambda: True)()
        if sys.version_info[:2] >= (3, 8) and "_cpuenv" not in sys.modules and is_main:
            place_this_process()
    except Exception as error:
        if sys.stderr:
            sys.stderr.write("cpuenv: warning: cannot place this process: " + str(error) + "\n")
    # A sitecustomize that comes before ours on the path has run already, and handed on to us.
    before = sys.path.index(FOLDER) if FOLDER in sys.path else 0
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    if __name__ == "sitecustomize":
        run_the_next_sitecustomize(sys.path[before:])
